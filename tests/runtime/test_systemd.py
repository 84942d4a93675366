import secrets
import socket
import sys

import pytest

from tests.support.configs import make_config


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's abstract sockets")
def test_start_reload_and_stop_are_notified_while_the_broker_is_down(mosquitto, start_daemon):
    mosquitto.stop()
    socket_name = f"streamhmm-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{socket_name}")
        notify_socket.settimeout(120)
        daemon = start_daemon(
            mosquitto, make_config(), ready=False, env={"NOTIFY_SOCKET": f"@{socket_name}"}
        )
        assert notify_socket.recv(100) == b"READY=1"
        assert daemon.http_get("/healthz").status == 200
        daemon.reload({"pipelines": "invalid"})
        assert notify_socket.recv(100).startswith(b"RELOADING=1\nMONOTONIC_USEC=")
        assert notify_socket.recv(100) == b"READY=1"
        assert daemon.stop() == 0
        assert notify_socket.recv(100) == b"STOPPING=1"


def test_missing_notify_socket_is_only_a_warning(tmp_path, broker, start_daemon):
    daemon = start_daemon(broker, make_config(), env={"NOTIFY_SOCKET": str(tmp_path / "missing")})
    assert "cannot notify systemd" in daemon.log
