"""A TCP proxy in front of a broker, which can drop traffic and close connections."""

import socket
import threading
from contextlib import suppress
from typing import NamedTuple

from tests.support.brokers import HOST, allocate_port


class _ProxiedConnection(NamedTuple):
    client_socket: socket.socket
    broker_socket: socket.socket


class TcpProxy:
    def __init__(self, broker):
        self.port = allocate_port()
        self.url = f"mqtt://{HOST}:{self.port}"
        self.dropped_byte_count = 0
        self._broker_port = broker.port
        self._connections = []
        self._blocked_sources = set()
        self._first_packets = {}
        self._server = socket.create_server((HOST, self.port))
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._server.accept()
                broker_socket = socket.create_connection((HOST, self._broker_port))
                self._connections.append(_ProxiedConnection(client_socket, broker_socket))
                self._start_forwarding(source=client_socket, destination=broker_socket)
                self._start_forwarding(source=broker_socket, destination=client_socket)

    def _start_forwarding(self, source, destination):
        source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._forward_data, args=(source, destination), daemon=True).start()

    def _forward_data(self, source, destination):
        with source, suppress(OSError):
            while data := source.recv(65536):
                self._first_packets.setdefault(source, data)
                if source in self._blocked_sources:
                    self.dropped_byte_count += len(data)
                else:
                    destination.sendall(data)
        if source not in self._blocked_sources:
            _shut_down_socket(destination)

    def drop_traffic(self, sender, connect_contains=b""):
        """From now on, drop everything that `sender`, "client" or "broker", sends.

        This applies to the open connections whose CONNECT packet includes `connect_contains`.
        """
        for connection in self._connections.copy():
            if connect_contains in self._first_packets.get(connection.client_socket, b""):
                sockets = {"client": connection.client_socket, "broker": connection.broker_socket}
                self._blocked_sources.add(sockets[sender])

    def close_connections(self):
        connections = self._connections
        self._connections = []
        for connection in connections:
            _shut_down_socket(connection.client_socket)
            _shut_down_socket(connection.broker_socket)

    def close(self):
        _shut_down_socket(self._server)
        self._server.close()
        self.close_connections()


def _shut_down_socket(tcp_socket):
    with suppress(OSError):
        tcp_socket.shutdown(socket.SHUT_RDWR)
