import random
import signal
import time

import pytest


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("use_sequence_numbers", [False, True], ids=["unnumbered", "numbered"])
def test_readings_are_applied_exactly_once_across_random_kills(
    request, start_mosquitto, start_harness, build, protocol, use_sequence_numbers
):
    broker = start_mosquitto(build)
    harness = start_harness(broker, protocol=protocol, use_sequence_numbers=use_sequence_numbers)
    kill_count = request.config.getoption("--kills")
    rng = random.Random(request.node.name)
    with harness.generate_load():
        for _ in range(kill_count):
            (phase,) = rng.choices(["recovering", "subscribed", "committing"], weights=[1, 1, 3])
            if phase != "recovering":
                harness.daemon.wait_for_log("subscribed")
            if phase == "committing":
                harness.wait_for_new_results()
            time.sleep(rng.uniform(0, 0.15))
            assert harness.daemon.kill() == -signal.SIGKILL, harness.daemon.log
            harness.start(ready=False)
        harness.subscriber.wait_for_messages(1, "streamhmm/clocked/+/posterior")
    statistics = harness.verify_delivery()
    print(f"\n{request.node.callspec.id}: {kill_count} kills, {statistics}")
