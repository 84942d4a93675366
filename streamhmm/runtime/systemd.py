"""The sd_notify protocol, for systemd units with `Type=notify`."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify_systemd(*assignments: str) -> None:
    """Send assignments such as `READY=1` to $NOTIFY_SOCKET. Do nothing if it is not set."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    # A leading @ denotes Linux's abstract socket namespace.
    socket_path = f"\0{address[1:]}" if address.startswith("@") else address
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
            notify_socket.setblocking(False)
            notify_socket.sendto("\n".join(assignments).encode(), socket_path)
    except OSError as error:
        log.warning("cannot notify systemd at NOTIFY_SOCKET=%s: %s", address, error)
