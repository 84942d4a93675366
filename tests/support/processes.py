"""Running `streamhmm` commands as child processes.

By default they are forked from a server that has the libraries loaded, which saves two seconds
each time. With `fresh=True` the command runs in a new interpreter, as it does for a user.
"""

import multiprocessing
import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.support.waiting import wait_until

_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(["tests.support.preloaded"])


def fork_process(target, *arguments):
    child = _fork_context.Process(target=target, args=arguments, daemon=True)
    child.start()
    return child


class _StdioPaths(NamedTuple):
    stdin: Path
    stdout: Path
    stderr: Path


def _run_command_in_child(arguments, stdio_paths, env, cwd, patch, fresh):
    os.dup2(os.open(stdio_paths.stdin, os.O_RDONLY), 0)
    os.dup2(os.open(stdio_paths.stdout, os.O_WRONLY | os.O_APPEND), 1)
    os.dup2(os.open(stdio_paths.stderr, os.O_WRONLY | os.O_APPEND), 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if fresh:
        os.execv(sys.executable, [sys.executable, "-m", "streamhmm", *arguments])
    from streamhmm.cli.app import main

    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["streamhmm", *arguments]
    multiprocessing.current_process().daemon = False  # allows the command to start processes
    if patch:
        patch()
    main()


class CliProcess:
    """A running command. `patch` is a picklable function that the child calls first."""

    def __init__(
        self, directory, *arguments, env=None, cwd=None, stdin=b"", patch=None, fresh=False
    ):
        directory.mkdir(parents=True, exist_ok=True)
        self._stdio_paths = _StdioPaths(
            stdin=directory / "stdin", stdout=directory / "stdout", stderr=directory / "stderr"
        )
        self._stdio_paths.stdin.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        self._stdio_paths.stdout.write_bytes(b"")
        self._stdio_paths.stderr.write_bytes(b"")
        arguments = [str(argument) for argument in arguments]
        env = {**os.environ, **(env or {})}
        cwd = cwd or Path.cwd()
        self._child = fork_process(
            _run_command_in_child, arguments, self._stdio_paths, env, cwd, patch, fresh
        )
        self.pid = self._child.pid

    @property
    def stdout(self):
        return self._stdio_paths.stdout.read_text(errors="replace")

    @property
    def log(self):
        return self._stdio_paths.stderr.read_text(errors="replace")

    @property
    def returncode(self):
        return self._child.exitcode

    def wait_until(self, condition, timeout=120):
        """Return the first true value of `condition()`. Fail with the log if the process exits."""

        def check_condition():
            has_exited = self.returncode is not None
            value = condition()
            assert value or not has_exited, f"exited with status {self.returncode}:\n{self.log}"
            return value

        return wait_until(check_condition, lambda: self.log, timeout)

    def wait_for_log(self, text, count=1):
        self.wait_until(lambda: self.log.count(text) >= count)

    def wait(self, timeout=120):
        self._child.join(timeout)
        if self.returncode is None:
            raise TimeoutError(f"still running after {timeout} s:\n{self.log}")
        return self.returncode

    def send_signal(self, signal_number):
        if self.returncode is None:
            os.kill(self.pid, signal_number)

    def pause(self):
        self.send_signal(signal.SIGSTOP)

    def resume(self):
        self.send_signal(signal.SIGCONT)

    def stop(self, signal_number=signal.SIGTERM):
        self.send_signal(signal_number)
        return self.wait()

    def kill(self):
        self._child.kill()
        return self.wait()


class CliResult(NamedTuple):
    returncode: int
    stdout: str
    stderr: str


def run_cli(*arguments, timeout=240, **options):
    """Run `streamhmm` until it exits. `options` are passed to CliProcess."""
    with TemporaryDirectory() as directory:
        process = CliProcess(Path(directory), *arguments, **options)
        try:
            return CliResult(process.wait(timeout), process.stdout, process.log)
        finally:
            process.kill()
