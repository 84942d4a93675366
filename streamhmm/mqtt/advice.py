"""Warnings about a broker whose limits weaken the delivery guarantee. Each is logged once."""

import logging

from streamhmm.config.broker import BrokerConfig
from streamhmm.inputs.message import Message
from streamhmm.mqtt.connection import Connection

log = logging.getLogger(__name__)


class BrokerAdvisor:
    def __init__(self, broker: BrokerConfig) -> None:
        self._requested_expiry = broker.session_expiry
        self._logged_warnings: set[str] = set()
        self._has_reported_qos0 = False

    def check_capabilities(self, connection: Connection) -> None:
        if (expiry := self._get_shortened_expiry(connection)) is not None:
            self._warn_once(
                f"the broker keeps the session for only {expiry:,} s, less than "
                "`broker.session_expiry`. A longer outage loses readings"
            )
        if not connection.connack.retain_available:
            self._warn_once(
                "the broker does not support retained messages, so states and the status reach "
                "only the clients that are subscribed when they change"
            )
        if not connection.connack.max_qos.value:
            self._has_reported_qos0 = True
            self._warn_once(
                "the broker supports only QoS 0, so readings and results in flight at a crash or "
                "a disconnect are lost. Allow QoS 1 (mosquitto: `max_qos`)"
            )

    def check_messages(self, messages: list[Message]) -> None:
        if self._has_reported_qos0:
            return
        qos0_messages = [message for message in messages if not message.packet_id]
        if not all(message.skip for message in qos0_messages):
            self._has_reported_qos0 = True
            log.warning(
                "inputs arrive at QoS 0. To keep them while streamhmm is down, the broker must "
                "queue QoS 0 messages (mosquitto: `queue_qos0_messages true`; EMQX: "
                "`mqtt.mqueue_store_qos0 = true`), or the devices must publish at QoS 1"
            )

    def get_session_loss_remedy(self, connection: Connection) -> str:
        expiry = self._get_shortened_expiry(connection)
        if expiry is None:
            return "Enable the broker's persistence, or increase `broker.session_expiry`"
        return f"Enable the broker's persistence, or raise its session expiry limit of {expiry:,} s"

    def _get_shortened_expiry(self, connection: Connection) -> int | None:
        expiry = connection.connack.session_expiry_interval
        if expiry is not None and expiry < int(self._requested_expiry):
            return expiry
        return None

    def _warn_once(self, text: str) -> None:
        if text not in self._logged_warnings:
            self._logged_warnings.add(text)
            log.warning("%s", text)
