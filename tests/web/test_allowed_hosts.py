"""Validation of the Host header."""

import pytest

from streamhmm.config.connection import Address
from streamhmm.monitoring.http_server import is_allowed_host

EXTRA_HOSTS = ["plant.example.org"]
LOOPBACK_ADDRESS = Address("127.0.0.1", 9877)
WILDCARD_ADDRESS = Address("0.0.0.0", 9877)


@pytest.mark.parametrize(
    ("host_header", "allowed_on_loopback", "allowed_on_wildcard"),
    [
        ("localhost:9877", True, True),
        ("[::1]:9877", True, True),
        ("192.0.2.7", True, True),
        ("Plant.example.org:9877", True, True),
        ("streamhmm:9877", False, True),
        ("streamhmm.default.svc", False, True),
        ("other.example:9877", False, False),
        ("localhost.other.example", False, False),
    ],
)
def test_only_configured_and_private_host_names_are_allowed(
    host_header, allowed_on_loopback, allowed_on_wildcard
):
    assert is_allowed_host(host_header, LOOPBACK_ADDRESS, EXTRA_HOSTS) == allowed_on_loopback
    assert is_allowed_host(host_header, WILDCARD_ADDRESS, EXTRA_HOSTS) == allowed_on_wildcard
