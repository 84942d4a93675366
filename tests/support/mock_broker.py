"""A minimal MQTT 5 broker for one persistent subscriber, with the quirks of brokers not at hand."""

import socket
import threading
from contextlib import suppress
from itertools import count

import mqtt5
from paho.mqtt.client import topic_matches_sub

from tests.support.brokers import HOST, allocate_port
from tests.support.waiting import wait_until


class MockBroker:
    """Sends one copy for each matching filter, and gives a resent message a new packet id.

    `capabilities` are properties of the CONNACK. `first_packet_ids` has the first id of each
    connection of the subscriber.
    """

    def __init__(self, denied_filters=(), first_packet_ids=(1,), **capabilities):
        self.port = allocate_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self.subscription_ids = {}
        """By topic filter."""
        self.ignores_pubacks = False
        self.unacknowledged = {}
        """The (topic, payload, subscription id) of sent messages, by packet id."""
        self._denied_filters = denied_filters
        self._first_packet_ids = iter(first_packet_ids)
        self._capabilities = capabilities
        self._subscriber = None
        self._lock = threading.RLock()
        self._server = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def publish(self, topic, payload, is_lost=False):
        """With `is_lost`, the message counts as sent, but does not reach the subscriber."""
        with self._lock:
            for topic_filter, subscription_id in self.subscription_ids.items():
                if topic_matches_sub(topic_filter, topic):
                    self._send_message(topic, payload, subscription_id, is_lost=is_lost)

    def wait_until_acknowledged(self):
        wait_until(lambda: not self.unacknowledged)

    def disconnect_subscriber(self):
        self._subscriber.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _send_message(self, topic, payload, subscription_id, is_lost=False, duplicate=False):
        packet = mqtt5.PublishPacket(
            topic,
            payload,
            qos=mqtt5.QoS.AT_LEAST_ONCE,
            packet_id=next(self._packet_ids),
            duplicate=duplicate,
            subscription_ids=[subscription_id] if subscription_id else None,
        )
        self.unacknowledged[packet.packet_id] = (topic, payload, subscription_id)
        if not is_lost:
            self._subscriber.sendall(packet.write())

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client, _ = self._server.accept()
                threading.Thread(target=self._serve_client, args=[client], daemon=True).start()

    def _serve_client(self, client):
        data = b""
        with client, suppress(OSError):
            while chunk := client.recv(2**16):
                data += chunk
                with self._lock, suppress(IndexError):
                    while data:
                        packet, packet_size = mqtt5.read(memoryview(data))
                        data = data[packet_size:]
                        if isinstance(packet, mqtt5.DisconnectPacket):
                            return
                        self._handle_packet(client, packet)

    def _handle_packet(self, client, packet):
        match packet:
            case mqtt5.ConnectPacket():
                self._handle_connect(client, packet)
            case mqtt5.PublishPacket() if packet.packet_id:
                client.sendall(mqtt5.PubAckPacket(packet.packet_id).write())
            case mqtt5.PubAckPacket() if not self.ignores_pubacks:
                del self.unacknowledged[packet.packet_id]
            case mqtt5.SubscribePacket():
                codes = [
                    self._subscribe(topic_filter.pattern, packet.subscription_id)
                    for topic_filter in packet.topic_filters
                ]
                client.sendall(mqtt5.SubAckPacket(packet.packet_id, codes).write())
            case mqtt5.UnsubscribePacket():
                self.subscription_ids.pop(packet.patterns[0], None)
                codes = [mqtt5.UnsubAckReasonCode.SUCCESS]
                client.sendall(mqtt5.UnsubAckPacket(packet.packet_id, codes).write())
            case mqtt5.PingReqPacket():
                client.sendall(mqtt5.PingRespPacket().write())

    def _handle_connect(self, client, packet):
        is_resumed = not packet.clean_start and self._subscriber is not None
        connack = mqtt5.ConnAckPacket(session_present=is_resumed, **self._capabilities)
        client.sendall(connack.write())
        if not packet.clean_start:
            self._subscriber = client
            self.ignores_pubacks = False
            self._packet_ids = count(next(self._first_packet_ids, 1))
            resent_messages = self.unacknowledged.values()
            self.unacknowledged = {}
            for message in resent_messages:
                self._send_message(*message, duplicate=True)

    def _subscribe(self, topic_filter, subscription_id):
        if topic_filter in self._denied_filters:
            return mqtt5.SubAckReasonCode.NOT_AUTHORIZED
        self.subscription_ids[topic_filter] = subscription_id
        return mqtt5.SubAckReasonCode.GRANTED_QOS_AT_LEAST_ONCE
