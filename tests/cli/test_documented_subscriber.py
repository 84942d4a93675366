import re
import subprocess
import sys

from tests.support.configs import make_config
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until


def test_subscriber_example_in_docs_prints_states(tmp_path, broker, start_daemon, connect):
    page = (REPOSITORY_ROOT / "docs/outputs.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len([line for line in code.splitlines() if line]) <= 12
    script_path = tmp_path / "subscriber.py"
    script_path.write_text(code.replace("1883", str(broker.port)))
    start_daemon(broker, make_config())
    client = connect(broker)
    output_path = tmp_path / "output"

    def publish_and_check_output():
        client.publish("in/lathe", "100")
        return "lathe run 1.0" in output_path.read_text()

    with output_path.open("w") as output_file:
        subscriber = subprocess.Popen([sys.executable, "-u", script_path], stdout=output_file)
    try:
        wait_until(publish_and_check_output)
    finally:
        subscriber.kill()
        subscriber.wait()
