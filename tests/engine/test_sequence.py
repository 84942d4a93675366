"""`sequence`: resent messages count once, and a counter that restarts loses no reading."""

import random

import pytest

from tests.support.engines import START_TIME, EngineHarness, make_message


def make_harness(**input_options):
    return EngineHarness(inputs=[{"topic": "in/{stream}", "sequence": "n"} | input_options])


def make_payloads(numbers, seed=0):
    rng = random.Random(seed)
    return [{"n": number, "w": rng.random()} for number in numbers]


def count_readings(payloads, **input_options):
    messages = [make_message(second, "in/a", payload) for second, payload in enumerate(payloads)]
    return make_harness(**input_options).process_messages(*messages).reading_count


@pytest.mark.parametrize(
    ("sent_count", "resent_count"), [(100, 9), (100, 20), (100, 100), (1000, 1000), (3000, 1024)]
)
@pytest.mark.parametrize("first_number", [0, 1, 70_000])
def test_resent_messages_count_once(sent_count, resent_count, first_number):
    payloads = make_payloads(range(first_number, first_number + sent_count + 5))
    resent = payloads[sent_count - resent_count : sent_count]
    sent = [*payloads[:sent_count], *resent, *resent, *payloads[sent_count:]]
    assert count_readings(sent) == len(payloads)


def test_resent_constant_values_count_once():
    payloads = [{"n": number, "w": 5} for number in range(1500)]
    assert count_readings(payloads + payloads[-1000:]) == 1500


def test_resend_supplies_the_messages_that_were_lost():
    payloads = make_payloads(range(500))
    assert count_readings(payloads[:200] + payloads[230:] + payloads[100:]) == 500


def test_resend_across_a_wrap_counts_once():
    payloads = make_payloads(number % 65536 for number in range(65000, 66000))
    assert count_readings(payloads + payloads[100:]) == 1000


@pytest.mark.parametrize(
    "numbers",
    [
        [*range(100), *range(300), *range(20), *range(50)],
        [*range(1, 100), *range(3, 300)],
        [*range(5000, 5100), *range(6000)],
        [number % 256 for number in range(100, 1000)],
        [number % 256 for number in [*range(230), *range(280, 600)]],
        [number % 100 for number in range(450)],
        [number % 65536 for number in range(65000, 66500)],
    ],
    ids=range(7),
)
def test_restart_or_wrap_with_constant_values_loses_no_reading(numbers):
    assert count_readings([{"n": number, "w": 5} for number in numbers]) == len(numbers)


@pytest.mark.parametrize("seed", range(20))
def test_restart_with_new_values_loses_no_reading(seed):
    payloads = make_payloads([*range(300), *range(seed % 8, 50), *[49] * 30], seed)
    assert count_readings(payloads) == len(payloads)


def test_byte_counter_with_periodic_values_loses_no_reading():
    assert count_readings([{"n": index % 256, "w": index % 256} for index in range(900)]) == 900


def test_device_time_identifies_a_restart_at_any_number():
    numbers = [number for start in range(20, 620, 10) for number in range(start, start + 30)]
    payloads = [
        {"n": number, "w": 5, "t": START_TIME + second} for second, number in enumerate(numbers)
    ]
    assert count_readings(payloads, time="t") == len(payloads)


def test_sequence_state_is_smaller_than_one_byte_per_recognised_message():
    plain_bytes = EngineHarness().engine.pipelines["m"].bytes_per_stream
    assert make_harness().engine.pipelines["m"].bytes_per_stream - plain_bytes < 1000
