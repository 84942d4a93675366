"""Received messages, divided into batches, until the consumer takes them."""

from collections import deque
from dataclasses import dataclass, field

import mqtt5

from streamhmm.common.limits import MAX_PAYLOAD_BYTES
from streamhmm.inputs.message import Message
from streamhmm.mqtt.redelivery import ResentMessages

_MAX_BATCH_MESSAGES = 2048
# A payload of samples can produce a result for every two bytes, and they are all held in memory.
_MAX_BATCH_BYTES = 256 * 2**10


@dataclass(slots=True)
class MessageBatch:
    """Messages in order of arrival. The lists have one element for each message."""

    messages: list[Message] = field(default_factory=list)
    dup_flags: list[bool] = field(default_factory=list)
    subscription_ids: list[list[int]] = field(default_factory=list)
    byte_count: int = 0
    resent: ResentMessages | None = None
    """Set on at most one batch of a connection, before or with its first QoS 1 message."""


class Inbox:
    def __init__(self) -> None:
        self.message_count = 0
        self.byte_count = 0
        self._batches: deque[MessageBatch] = deque()

    def add_packets(self, packets: list[mqtt5.PublishPacket], arrival_time: float) -> None:
        if not self._batches:
            self._batches.append(MessageBatch())
        batch = self._batches[-1]
        added_byte_count = 0
        for packet in packets:
            if batch.byte_count > _MAX_BATCH_BYTES or len(batch.messages) == _MAX_BATCH_MESSAGES:
                batch = MessageBatch()
                self._batches.append(batch)
            topic = packet.topic
            # One byte over the limit is enough to reject the payload, both live and on replay.
            payload = packet.payload[: MAX_PAYLOAD_BYTES + 1]
            message = Message(arrival_time, topic, payload, packet.retain, packet.packet_id)
            batch.messages.append(message)
            batch.dup_flags.append(packet.duplicate)
            batch.subscription_ids.append(packet.subscription_ids)
            byte_count = len(topic) + len(payload)
            batch.byte_count += byte_count
            added_byte_count += byte_count
        self.message_count += len(packets)
        self.byte_count += added_byte_count

    def take_batch(self) -> MessageBatch:
        batch = self._batches.popleft() if self._batches else MessageBatch()
        self.message_count -= len(batch.messages)
        self.byte_count -= batch.byte_count
        return batch

    def find_resent_messages(self) -> ResentMessages:
        """Return the QoS 1 messages that precede the first one without the DUP flag."""
        messages: list[Message] = []
        for batch in self._batches:
            for message, dup in zip(batch.messages, batch.dup_flags, strict=True):
                if message.packet_id and not dup:
                    return ResentMessages(messages, is_complete=True)
                if message.packet_id:
                    messages.append(message)
        return ResentMessages(messages, is_complete=False)

    def discard_qos1_messages(self) -> None:
        for batch in self._batches:
            indices = [
                index for index, message in enumerate(batch.messages) if not message.packet_id
            ]
            self.message_count -= len(batch.messages) - len(indices)
            batch.messages = [batch.messages[index] for index in indices]
            batch.dup_flags = [batch.dup_flags[index] for index in indices]
            batch.subscription_ids = [batch.subscription_ids[index] for index in indices]
        self._batches = deque(batch for batch in self._batches if batch.messages)
        self.byte_count = sum(batch.byte_count for batch in self._batches)
