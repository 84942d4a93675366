import json

import pytest


@pytest.fixture
def write_config(tmp_path):
    """A function that writes config.yaml, optionally for a test broker, and returns its path."""

    def write_file(config, broker=None):
        if broker:
            config = config | {"broker": {"url": broker.url, "protocol": "3.1.1"}}
        path = tmp_path / "config.yaml"
        path.write_text(json.dumps(config))
        return path

    return write_file
