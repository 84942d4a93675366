import re
import subprocess
import sys

import pytest

from tests.support.configs import make_config
from tests.support.processes import run_cli
from tests.support.shared import REPOSITORY_ROOT


def test_help_imports_no_slow_library():
    command = [sys.executable, "-X", "importtime", "-m", "streamhmm", "--help"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=REPOSITORY_ROOT
    )
    assert "replay" in result.stdout
    assert not re.search(r"\| +(numpy|numba|pydantic|rich|aiohttp|pandas)$", result.stderr, re.M)


@pytest.mark.parametrize("command", ["check", "run", "demo", "watch", "simulate"])
def test_invalid_config_exits_with_status_2_and_no_traceback(write_config, command):
    result = run_cli(command, write_config(make_config(window=-1)))
    assert result.returncode == 2
    assert re.fullmatch(r"error: .*config\.yaml:1: pipelines\.m\.window: .*\n", result.stderr)


def test_unavailable_broker_is_reported_as_an_error(write_config, mosquitto):
    mosquitto.stop()
    result = run_cli("simulate", write_config(make_config(), mosquitto))
    assert result.returncode == 2
    assert result.stderr == f"error: nothing is listening at {mosquitto.url}\n"
