"""Both codecs against paho, an independent implementation, and on arbitrary bytes."""

import random
import tracemalloc
from contextlib import suppress

import mqtt5
import paho.mqtt.client as paho
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from streamhmm.common.limits import MAX_PAYLOAD_BYTES
from streamhmm.mqtt.protocol.codecs import CODECS
from streamhmm.mqtt.protocol.packet_reader import MAX_BUFFERED_BYTES, PacketReader

pytestmark = pytest.mark.parametrize("version", CODECS)
quick = settings(max_examples=40, deadline=None, derandomize=True, phases=[Phase.generate])

topics = st.text(st.characters(codec="utf-8", exclude_characters="+#\0"), min_size=1, max_size=20)
# The remaining length gains a byte at 128 and at 16,384.
payloads = st.binary(max_size=150) | st.integers(16_300, 16_400).map(bytes)
packet_ids = st.integers(1, 65_535)
qos_levels = st.sampled_from([mqtt5.QoS.AT_MOST_ONCE, mqtt5.QoS.AT_LEAST_ONCE])


class PahoEncoder(paho.Client):
    """Keeps the last packet that paho would have sent."""

    def __init__(self, version, client_id="client"):
        protocol = paho.MQTTv5 if version == "5" else paho.MQTTv311
        super().__init__(paho.CallbackAPIVersion.VERSION2, client_id, protocol=protocol)

    def _packet_queue(self, command, packet, *args, **kwargs):
        self.data = bytes(packet)

    def encode_publish(self, packet_id, topic, payload, qos, retain, dup=False):
        self._sock = object()
        self._send_publish(packet_id, topic.encode(), payload, qos.value, retain, dup)
        self._sock = None
        return self.data


@quick
@given(topics, payloads, qos_levels, st.booleans(), packet_ids)
def test_publish_is_encoded_as_by_paho(version, topic, payload, qos, retain, packet_id):
    packet = mqtt5.PublishPacket(
        topic, payload, qos=qos, retain=retain, packet_id=packet_id if qos.value else None
    )
    expected = PahoEncoder(version).encode_publish(packet_id, topic, payload, qos, retain)
    assert CODECS[version].encode_packet(packet) == expected


@quick
@given(
    topics,
    payloads,
    qos_levels,
    st.booleans(),
    packet_ids,
    st.booleans(),
    st.sampled_from([1, 3, 130, 20_000]),
)
def test_publish_from_paho_is_decoded_in_chunks_of_any_size(
    version, topic, payload, qos, retain, packet_id, dup, chunk_size
):
    chunk_size = max(chunk_size, len(payload) // 200)
    dup = dup and bool(qos.value)
    data = 3 * PahoEncoder(version).encode_publish(packet_id, topic, payload, qos, retain, dup)
    reader = PacketReader(CODECS[version])
    packets = []
    for start in range(0, len(data), chunk_size):
        packets += reader.read_packets(data[start : start + chunk_size])
    expected = mqtt5.PublishPacket(
        topic,
        payload,
        qos=qos,
        retain=retain,
        packet_id=packet_id if qos.value else None,
        duplicate=dup,
    )
    assert packets == [expected] * 3


@quick
@given(topics, st.none() | topics, st.none() | payloads, st.booleans(), qos_levels, packet_ids)
def test_connect_is_encoded_as_by_paho(version, text, username, password, flag, qos, keepalive):
    password = password if username else None
    encoder = PahoEncoder(version, client_id=text)
    encoder._clean_start = flag
    encoder._clean_session = flag
    encoder.username_pw_set(username, password)
    encoder.will_set(text, b"offline", qos.value, retain=not flag)
    encoder._send_connect(keepalive)
    packet = mqtt5.ConnectPacket(
        text,
        username=username,
        password=password,
        clean_start=flag,
        will=mqtt5.Will(text, payload=b"offline", qos=qos, retain=not flag),
        keep_alive=keepalive,
    )
    assert CODECS[version].encode_packet(packet) == encoder.data


@quick
@given(st.lists(topics, min_size=1, max_size=9), packet_ids)
def test_control_packets_are_encoded_as_by_paho(version, patterns, packet_id):
    encoder = PahoEncoder(version)
    encoder._mid_generate = lambda: packet_id
    encode_packet = CODECS[version].encode_packet
    options = paho.SubscribeOptions(qos=1) if version == "5" else 1
    encoder._send_subscribe(False, [(pattern.encode(), options) for pattern in patterns])
    filters = [
        mqtt5.TopicFilter(pattern, max_qos=mqtt5.QoS.AT_LEAST_ONCE, retain_as_published=False)
        for pattern in patterns
    ]
    assert encode_packet(mqtt5.SubscribePacket(packet_id, filters)) == encoder.data
    encoder._send_unsubscribe(False, [pattern.encode() for pattern in patterns])
    assert encode_packet(mqtt5.UnsubscribePacket(packet_id, patterns)) == encoder.data
    encoder._send_puback(packet_id)
    assert encode_packet(mqtt5.PubAckPacket(packet_id)) == encoder.data
    assert CODECS[version].decode_packet(memoryview(encoder.data))[0].packet_id == packet_id
    encoder._send_pingreq()
    assert encode_packet(mqtt5.PingReqPacket()) == encoder.data
    encoder._send_disconnect()
    assert encode_packet(mqtt5.DisconnectPacket()) == encoder.data


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_arbitrary_bytes_give_packets_or_a_value_error(version):
    rng = random.Random(0)
    decoded_count = 0
    for _ in range(5000):
        body = bytes(rng.choice([0, 0, 1, 2, rng.randrange(256)]) for _ in range(rng.randrange(12)))
        data = bytes([rng.randrange(16) << 4 | rng.choice([0, 0, 2, 11]), len(body)]) + body
        with suppress(ValueError):
            assert len(list(PacketReader(CODECS[version]).read_packets(data))) == 1
            decoded_count += 1
    assert decoded_count > 20


def test_largest_publish_is_truncated_in_bounded_memory(version):
    reader = PacketReader(CODECS[version])
    chunk = bytes(2**16)
    tracemalloc.start()
    packets = list(reader.read_packets(b"\x32\xff\xff\xff\x7f\x00\x01a\x00\x07"))
    for _ in range(2**12 - 1):
        packets += reader.read_packets(chunk)
    next_packet = PahoEncoder(version).encode_publish(
        8, "b", b"5", mqtt5.QoS.AT_LEAST_ONCE, retain=False
    )
    packets += reader.read_packets(chunk[6:] + next_packet)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 8 * MAX_BUFFERED_BYTES
    assert [packet.packet_id for packet in packets] == [7, 8]
    assert len(packets[0].payload) > MAX_PAYLOAD_BYTES


@pytest.mark.parametrize("header", [b"\x90\xff\xff\xff\x7f", b"\x30\xff\xff\xff\xff"])
def test_hostile_length_is_refused_at_the_header(version, header):
    with pytest.raises(ValueError, match=r"bytes|variable byte integer"):
        list(PacketReader(CODECS[version]).read_packets(header))
