"""RabbitMQ nodes with the shipped settings, in a network namespace that has only loopback."""

import os
import secrets
import signal
import socket
import subprocess
import sys

import psutil

from tests.support.brokers import HOST, allocate_port
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until

_INSTALL_DIRECTORY = REPOSITORY_ROOT / ".tools/rabbitmq-server"
_SETTINGS_DIRECTORY = REPOSITORY_ROOT / "deploy/cluster"
# One scheduler and no busy waiting, so that several nodes can share a small machine.
_ERLANG_FLAGS = (
    "+S 1:1 +SDcpu 1:1 +SDio 2 +sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false"
)
_LOG_TAIL_LENGTH = 3000


def _has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def enter_network_namespace():
    """Re-execute this process in a network namespace that has only the loopback interface.

    RabbitMQ has no setting for the address of its replication listeners.
    """
    if not _has_only_loopback():
        user_options = [] if os.geteuid() == 0 else ["--map-root-user"]
        script = 'PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@"'
        command = ["unshare", "--net", *user_options, "sh", "-c", script, "sh", *sys.orig_argv]
        os.execvp("unshare", command)


class RabbitNode:
    def __init__(self, directory, name, peer_names, env, settings):
        self.directory = directory
        self.port = allocate_port()
        self.url = f"rabbitmq-stream://{HOST}:{self.port}"
        self.process = None
        directory.mkdir(parents=True)
        config_lines = [
            (_SETTINGS_DIRECTORY / "rabbitmq.conf").read_text(),
            f"stream.listeners.tcp.1 = {HOST}:{self.port}",
            "stream.advertised_host = $(ADVERTISED_HOST)",
            "cluster_formation.peer_discovery_backend = classic_config",
        ]
        for index, peer_name in enumerate(peer_names, start=1):
            config_lines.append(f"cluster_formation.classic_config.nodes.{index} = {peer_name}")
        for key, value in settings.items():
            config_lines.append(f"{key} = {value}")
        (directory / "rabbitmq.conf").write_text("\n".join(config_lines) + "\n")
        self._env = {
            "ADVERTISED_HOST": HOST,
            "RABBITMQ_NODENAME": name,
            "RABBITMQ_DIST_PORT": str(allocate_port()),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(_SETTINGS_DIRECTORY / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(_SETTINGS_DIRECTORY / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "data"),
            "RABBITMQ_LOG_BASE": str(directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
        } | env

    @property
    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def start(self):
        with (self.directory / "log").open("w") as log_file:
            self.process = subprocess.Popen(
                [_INSTALL_DIRECTORY / "lib/rabbitmq/sbin/rabbitmq-server"],
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                env=self._env,
                cwd=self.directory,
                start_new_session=True,
            )

    def wait_until_ready(self):
        wait_until(
            lambda: "Server startup complete" in self.log or self.process.poll() is not None,
            lambda: self.log[-_LOG_TAIL_LENGTH:],
            timeout=240,
        )
        assert self.process.poll() is None, self.log[-_LOG_TAIL_LENGTH:]

    def get_cpu_seconds(self):
        parent = psutil.Process(self.process.pid)
        cpu_times = [process.cpu_times() for process in [parent, *parent.children(recursive=True)]]
        return sum(times.user + times.system for times in cpu_times)

    def kill(self):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class RabbitCluster:
    """A context manager that runs the nodes. `settings` are added to rabbitmq.conf."""

    def __init__(self, directory, node_count, settings=None, env=None):
        assert _has_only_loopback(), (
            "RabbitMQ would listen on external interfaces; call enter_network_namespace() first"
        )
        assert _INSTALL_DIRECTORY.is_dir(), (
            "RabbitMQ is not installed; run `make .tools/rabbitmq-server`"
        )
        directory.mkdir(parents=True, exist_ok=True)
        cookie_path = directory / ".erlang.cookie"
        cookie_path.touch(0o600)
        cookie_path.write_text(secrets.token_hex(16))
        self._env = {
            "PATH": f"{_INSTALL_DIRECTORY}/bin:{os.environ['PATH']}",
            "HOME": str(directory),
            "LANG": "C.UTF-8",
            "ERL_EPMD_PORT": str(allocate_port()),
        } | (env or {})
        node_names = [f"node{index}@localhost" for index in range(node_count)]
        self.nodes = [
            RabbitNode(directory / name, name, node_names, self._env, settings or {})
            for name in node_names
        ]
        self.urls = [node.url for node in self.nodes]

    def __enter__(self):
        self._epmd = subprocess.Popen([_INSTALL_DIRECTORY / "bin/epmd"], env=self._env)
        try:
            for node in self.nodes:
                node.start()
            for node in self.nodes:
                node.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
        self._epmd.kill()
        self._epmd.wait()
