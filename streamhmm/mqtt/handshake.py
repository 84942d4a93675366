"""The CONNECT packet, its adaptation to a refusal, and the errors of a failed connection."""

import ssl
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import mqtt5
from mqtt5 import ConnAckReasonCode

from streamhmm.config.broker import BrokerConfig
from streamhmm.config.credentials import read_credentials
from streamhmm.mqtt.errors import BrokerRefusedError, BrokerUnavailableError, describe_reason_code

_RECEIVE_MAXIMUM = 16_384
# A WebSocket frame is buffered whole, and a broker may put a whole packet in one.
_MAX_WEBSOCKET_PACKET_BYTES = 16 * 2**20
_MAX_PROTOCOL_PACKET_BYTES = 256 * 2**20
_FRAME_OVERHEAD_BYTES = 2**20
_MAX_SESSION_EXPIRY_SECONDS = 2**32 - 1

_AUTHENTICATION_CODES = (
    ConnAckReasonCode.BAD_USER_NAME_OR_PASSWORD,
    ConnAckReasonCode.NOT_AUTHORIZED,
    ConnAckReasonCode.BAD_AUTHENTICATION_METHOD,
)
# With these the broker has understood MQTT 5, and 3.1.1 would only lose its features.
_TEMPORARY_REFUSALS = (
    ConnAckReasonCode.SERVER_UNAVAILABLE,
    ConnAckReasonCode.SERVER_BUSY,
    ConnAckReasonCode.QUOTA_EXCEEDED,
    ConnAckReasonCode.CONNECTION_RATE_EXCEEDED,
)


class LastWill(NamedTuple):
    topic: str
    payload: bytes
    qos: int = 1
    """At most `broker.qos` is used."""
    retain: bool = True


@dataclass(frozen=True)
class ConnectRequest:
    broker: BrokerConfig
    client_id: str
    protocol_version: str
    persistent: bool
    will: LastWill | None

    @property
    def can_downgrade(self) -> bool:
        return self.broker.protocol == "auto" and self.protocol_version == "5"

    @property
    def max_frame_bytes(self) -> int:
        """MQTT 3.1.1 cannot announce a limit, and a refused message would block the session."""
        if self.protocol_version == "5":
            return _MAX_WEBSOCKET_PACKET_BYTES + _FRAME_OVERHEAD_BYTES
        return _MAX_PROTOCOL_PACKET_BYTES + _FRAME_OVERHEAD_BYTES

    def build_packet(self) -> mqtt5.ConnectPacket:
        broker = self.broker
        credentials = read_credentials(broker)
        will = None
        if self.will:
            will = mqtt5.Will(
                self.will.topic,
                payload=self.will.payload,
                qos=mqtt5.QoS.AT_LEAST_ONCE
                if self.will.qos and broker.qos
                else mqtt5.QoS.AT_MOST_ONCE,
                retain=self.will.retain,
            )
        session_expiry = int(min(broker.session_expiry, _MAX_SESSION_EXPIRY_SECONDS))
        try:
            return mqtt5.ConnectPacket(
                self.client_id,
                username=credentials.username,
                password=credentials.password,
                clean_start=not self.persistent,
                will=will,
                keep_alive=int(broker.keepalive),
                session_expiry_interval=session_expiry if self.persistent else 0,
                receive_max=_RECEIVE_MAXIMUM,
                max_packet_size=_MAX_WEBSOCKET_PACKET_BYTES if broker.uses_websocket else None,
            )
        except ValueError:
            raise BrokerRefusedError(
                "`broker.username` must be valid UTF-8, and it and the password must each have "
                "at most 65,535 bytes"
            ) from None

    def adapt_to_failure(self, reason_code: ConnAckReasonCode) -> Self | None:
        """Return the request to try next, if any. `reason_code` is SUCCESS without a CONNACK."""
        will = self.will
        if will and will.retain and reason_code == ConnAckReasonCode.RETAIN_NOT_SUPPORTED:
            return replace(self, will=will._replace(retain=False))
        if will and will.qos and reason_code == ConnAckReasonCode.QUALITY_NOT_SUPPORTED:
            return replace(self, will=will._replace(qos=0))
        if self.can_downgrade and reason_code not in _AUTHENTICATION_CODES + _TEMPORARY_REFUSALS:
            return replace(self, protocol_version="3.1.1")
        return None


def build_refusal_error(broker: BrokerConfig, reason_code: ConnAckReasonCode) -> Exception:
    summary = f"the broker at {broker.redacted_url} refused the connection"
    if reason_code in _AUTHENTICATION_CODES:
        reason = "the username or password is wrong, or the client is not authorised"
    elif reason_code == ConnAckReasonCode.UNSUPPORTED_PROTOCOL_VERSION:
        reason = "it does not support this MQTT version; set `broker.protocol`"
    elif reason_code == ConnAckReasonCode.CLIENT_ID_NOT_VALID:
        reason = "it does not accept the client id; set `broker.client_id`"
    elif reason_code == ConnAckReasonCode.BANNED:
        reason = "the client is banned"
    else:
        return BrokerUnavailableError(f"{summary}: {describe_reason_code(reason_code.value)}")
    return BrokerRefusedError(f"{summary}: {reason}")


def build_connect_error(broker: BrokerConfig, cause: BaseException) -> Exception:
    """Return an error that names the settings to check, for a failure without a CONNACK."""
    url = broker.redacted_url
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BrokerRefusedError(
            f"the certificate of the broker at {url} is not trusted: {cause.verify_message}; "
            "check the host name and `broker.ca_file`"
        )
    if isinstance(cause, ssl.SSLError) and ("ALERT" in str(cause) or "VERSION" in str(cause)):
        reason = cause.reason.lower().replace("_", " ")
        return BrokerRefusedError(
            f"the TLS handshake with the broker at {url} failed: {reason}; check the port, "
            "and the client certificate in `broker.cert_file`"
        )
    if isinstance(cause, ConnectionRefusedError):
        return BrokerUnavailableError(f"nothing is listening at {url}")
    reason = str(cause) or type(cause).__name__
    hint = "check the scheme and the port"
    if broker.uses_tls:
        hint += ", and the client certificate in `broker.cert_file`"
    return BrokerUnavailableError(f"cannot connect to the broker at {url}: {reason}; {hint}")
