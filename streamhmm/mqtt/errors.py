"""The errors of a broker connection, and descriptions of MQTT's reason codes."""

from streamhmm.common.errors import UserError

FIRST_ERROR_CODE = 0x80
_REASON_CODE_DESCRIPTIONS = {
    0x80: "no reason given",
    0x87: "not authorised",
    0x88: "the broker is unavailable",
    0x89: "the broker is busy",
    0x8B: "the broker is shutting down",
    0x8D: "the keepalive timed out",
    0x8E: "another client connected with the same client id",
    0x8F: "it does not accept the topic filter",
    0x90: "it does not accept the topic name",
    0x95: "packet too large",
    0x96: "the message rate is too high",
    0x97: "quota exceeded",
    0x98: "an administrator closed the connection",
    0x9A: "it does not support retained messages",
    0x9B: "it does not support QoS 1",
    0x9C: "it redirects clients to another server",
    0x9D: "it has moved to another server",
    0x9F: "the connection rate is too high",
    0xA0: "the maximum connection time has passed",
    0xA2: "it does not support wildcard subscriptions",
}


class BrokerUnavailableError(Exception):
    """The broker is unreachable, or the connection has closed. A retry can succeed."""


class MalformedPacketError(BrokerUnavailableError):
    """The broker sent a packet that violates the protocol, and will probably send it again."""

    def __init__(self, detail: str) -> None:
        super().__init__(f"the broker sent a malformed packet: {detail}")


class BrokerRefusedError(UserError):
    """The broker refused a request, or its certificate does not match the configuration."""


def describe_reason_code(reason_code: int) -> str:
    return _REASON_CODE_DESCRIPTIONS.get(reason_code, f"reason code {reason_code:#x}")
