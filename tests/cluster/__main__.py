"""Runs the tests that need RabbitMQ: python -m tests.cluster [pytest arguments]"""

import sys

import pytest

from tests.cluster.rabbitmq import enter_network_namespace

if __name__ == "__main__":
    enter_network_namespace()
    options = ["-o", "python_files=live_*.py", "-o", "testpaths=tests/cluster", "--timeout=900"]
    sys.exit(pytest.main([*options, *sys.argv[1:]]))
