import random

import pytest

from streamhmm.inputs.message import Message
from streamhmm.mqtt.redelivery import RedeliveryDetector, ResentMessages


def make_message(packet_id, payload=b"5"):
    return Message(0.0, "in/a", payload, packet_id=packet_id)


def make_detector(committed_ids, session_resumed=True):
    """Return a detector that has reconnected after committing messages with these packet ids."""
    detector = RedeliveryDetector()
    detector.record_messages(make_message(packet_id) for packet_id in committed_ids)
    detector.handle_connect(session_resumed)
    return detector


def detect_redeliveries(detector, packet_ids, dup=True):
    return [detector.is_redelivery(make_message(packet_id), dup) for packet_id in packet_ids]


def test_only_the_committed_suffix_is_detected():
    detector = make_detector([1, 2, 3])
    assert detect_redeliveries(detector, [2, 3, 4, 5]) == [True, True, False, False]


def test_equal_message_is_new_without_the_dup_flag():
    assert detect_redeliveries(make_detector([1, 2]), [2], dup=False) == [False]


def test_equal_message_is_new_in_a_new_session():
    assert detect_redeliveries(make_detector([1, 2], session_resumed=False), [2]) == [False]


def test_reused_packet_id_with_another_payload_is_new():
    assert not make_detector([1, 2]).is_redelivery(make_message(2, b"6"), dup=True)


def test_detection_ends_at_the_first_new_message():
    assert detect_redeliveries(make_detector([1, 2, 3]), [4, 2, 3]) == [False, False, False]


def test_packet_id_wraparound_does_not_drop_a_new_message():
    packet_ids = [index % 65535 + 1 for index in range(140_000)]
    committed_ids = packet_ids[:-2]
    flags = detect_redeliveries(make_detector(committed_ids), packet_ids[-4:])
    assert flags == [True, True, False, False]
    assert detect_redeliveries(make_detector(committed_ids), packet_ids[-2:]) == [False, False]


def resend_payloads(payloads, committed_count, acknowledged_count, first_packet_id):
    """Resend the unacknowledged `payloads`. Return the dropped count and the doubt count."""
    detector = RedeliveryDetector()
    detector.record_messages(
        make_message(packet_id, payload)
        for packet_id, payload in enumerate(payloads[:committed_count], start=1)
    )
    detector.handle_connect(session_resumed=True)
    messages = [
        make_message(packet_id, payload)
        for packet_id, payload in enumerate(payloads[acknowledged_count:], start=first_packet_id)
    ]
    doubt_count = detector.locate_redeliveries(ResentMessages(messages, is_complete=True))
    return sum(detector.is_redelivery(message, dup=True) for message in messages), doubt_count


@pytest.mark.parametrize("first_packet_id", [1, 40, 101, 5000])
@pytest.mark.parametrize("redelivery_count", [0, 2, 50, 99])
def test_renumbered_redeliveries_are_dropped_if_payloads_differ(first_packet_id, redelivery_count):
    payloads = [b"%d" % index for index in range(130)]
    counts = resend_payloads(payloads, 100, 100 - redelivery_count, first_packet_id)
    assert counts == (redelivery_count, 0)


@pytest.mark.parametrize("first_packet_id", [1, 5000])
@pytest.mark.parametrize("redelivery_count", [0, 1, 50])
@pytest.mark.parametrize("period", [1, 7, 60])
def test_renumbered_messages_with_repeating_payloads_are_kept_and_counted(
    first_packet_id, redelivery_count, period
):
    payloads = [b"%d" % (index % period) for index in range(190)]
    dropped_count, doubt_count = resend_payloads(
        payloads, 100, 100 - redelivery_count, first_packet_id
    )
    assert dropped_count == 0
    assert doubt_count >= redelivery_count


@pytest.mark.parametrize("value_count", [2, 20, 2000])
def test_renumbering_loses_no_message_with_random_payloads(value_count):
    rng = random.Random(0)
    detected_count = 0
    for _ in range(100):
        payloads = [b"%d" % rng.randrange(value_count) for _ in range(400)]
        redelivery_count = rng.choice([0, 1, 100])
        dropped_count, doubt_count = resend_payloads(payloads, 300, 300 - redelivery_count, 1)
        assert dropped_count <= redelivery_count <= dropped_count + doubt_count
        detected_count += dropped_count
    assert detected_count > 0


def test_random_packet_id_in_the_history_does_not_drop_equal_messages():
    assert resend_payloads([b"5"] * 130, 100, 100, first_packet_id=40) == (0, 30)


def test_first_message_of_a_session_is_detected_by_its_packet_id():
    assert resend_payloads([b"5"], 1, 0, first_packet_id=1) == (1, 0)
