"""The protocol's state machine, without a socket."""

import random

import mqtt5
import pytest

from streamhmm.mqtt.errors import MalformedPacketError
from streamhmm.mqtt.protocol.codecs import CODECS
from streamhmm.mqtt.protocol.packet_reader import PacketReader
from streamhmm.mqtt.protocol.session import Session, SessionState

PUBLICATION = ("out/a", b"5", True)


def create_session(version="5"):
    return Session(CODECS[version], mqtt5.ConnectPacket("client", keep_alive=30), publish_qos=1)


def connect_session(**capabilities):
    session = create_session()
    session.receive_data(mqtt5.ConnAckPacket(**capabilities).write())
    session.take_output()
    return session


def take_packets(session):
    return list(PacketReader(CODECS["5"]).read_packets(session.take_output()))


def test_settled_count_follows_pubacks_in_any_order_across_id_wraparound():
    rng = random.Random(0)
    session = connect_session(receive_max=500)
    receipts_by_id = {}
    expected_refusals = set()
    while session.published_count < 70_000:
        receipts = session.publish_messages([PUBLICATION] * session.publish_capacity)
        for receipt, packet in zip(receipts, take_packets(session), strict=True):
            assert packet.packet_id not in receipts_by_id
            receipts_by_id[packet.packet_id] = receipt
        assert len(receipts_by_id) <= 500
        for packet_id in rng.sample(list(receipts_by_id), rng.randint(1, len(receipts_by_id))):
            receipt = receipts_by_id.pop(packet_id)
            reason_code = mqtt5.PubAckReasonCode.NO_MATCHING_SUBSCRIBERS
            if receipt % 1000 == 0:
                reason_code = mqtt5.PubAckReasonCode.NOT_AUTHORIZED
                expected_refusals.add(receipt)
            session.receive_data(mqtt5.PubAckPacket(packet_id, reason_code=reason_code).write())
        assert session.settled_count == min(receipts_by_id.values(), default=receipts.stop)
    assert session.refusal_reasons == dict.fromkeys(expected_refusals, "not authorised")


def test_publications_adapt_to_the_connack():
    session = connect_session(
        max_qos=mqtt5.QoS.AT_MOST_ONCE, retain_available=False, max_packet_size=50
    )
    session.publish_messages([("out/a", bytes(50), False), PUBLICATION])
    assert take_packets(session) == [mqtt5.PublishPacket("out/a", b"5")]
    assert session.settled_count == 2
    assert list(session.refusal_reasons) == [0]


def test_keepalive_times_out_only_while_reading():
    session = connect_session(server_keep_alive=4)
    assert session.keepalive_timer_seconds == 2
    for is_reading in [False] * 5 + [True] * 2:
        session.handle_keepalive_timer(is_reading)
    assert take_packets(session) == [mqtt5.PingReqPacket()] * 7
    session.handle_keepalive_timer(is_reading=True)
    assert session.state is SessionState.CLOSED
    assert "timed out" in str(session.close_error)


def test_messages_before_a_malformed_packet_are_returned():
    session = connect_session()
    packet = mqtt5.PublishPacket("in/a", b"5")
    assert session.receive_data(packet.write() + b"\x00\x00" + packet.write()) == [packet]
    assert isinstance(session.close_error, MalformedPacketError)


@pytest.mark.parametrize("version", CODECS)
def test_corrupted_input_never_raises_or_settles_an_unsent_receipt(version):
    rng = random.Random(0)
    encode_packet = CODECS[version].encode_packet
    is_mqtt5 = version == "5"
    connack = mqtt5.ConnAckPacket().write() if is_mqtt5 else b"\x20\x02\x00\x00"
    suback = b"\x90\x04\xfd\xe9\x00\x01" if is_mqtt5 else b"\x90\x03\xfd\xe9\x01"
    publish = mqtt5.PublishPacket("in/a", b"5", qos=mqtt5.QoS.AT_LEAST_ONCE, packet_id=1)
    packets = [connack, suback, b"\xd0\x00", b"\xe0\x00"] + [encode_packet(publish)] * 8
    packets += [encode_packet(mqtt5.PubAckPacket(packet_id)) for packet_id in range(1, 9)]
    final_states = set()
    for _ in range(500):
        session = create_session(version)
        for data in [connack, *rng.choices(packets, k=12)]:
            data = bytearray(data)
            if rng.random() < 0.1:
                data[rng.randrange(len(data))] = rng.randrange(128)
            was_closed = session.state is SessionState.CLOSED
            deliveries = session.receive_data(bytes(data))
            session.acknowledge_messages([packet.packet_id for packet in deliveries])
            session.publish_messages(
                [PUBLICATION] * min(rng.randrange(2), session.publish_capacity)
            )
            session.subscribe([mqtt5.TopicFilter("in/+")], subscription_id=None)
            if rng.random() < 0.02:
                session.disconnect()
            output = session.take_output()
            assert not (was_closed and (deliveries or output))
            assert session.settled_count <= session.published_count
        final_states.add(session.state)
    assert final_states >= {SessionState.CONNECTED, SessionState.CLOSED}
