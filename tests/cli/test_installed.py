"""The demo runs from an installed package, outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.shared import REPOSITORY_ROOT


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(directory):
    run_command(
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        directory,
        REPOSITORY_ROOT,
    )
    return next(directory.glob("*.whl"))


def create_git_repository(directory):
    """Commit the working tree to a new repository, and return its URL for pip."""
    git_command = "git", "--git-dir", directory / "repository.git"
    identity_options = "-c", "user.name=streamhmm", "-c", "user.email=streamhmm@example.invalid"
    run_command(*git_command, "init", "--bare")
    run_command(*git_command, "--work-tree", REPOSITORY_ROOT, "add", "--all", cwd=REPOSITORY_ROOT)
    run_command(
        *git_command,
        "--work-tree",
        REPOSITORY_ROOT,
        *identity_options,
        "commit",
        "--message",
        "Test",
        cwd=REPOSITORY_ROOT,
    )
    return f"git+{(directory / 'repository.git').as_uri()}"


@pytest.mark.parametrize("create_package", [build_wheel, create_git_repository])
def test_demo_runs_from_an_installed_package(create_package, tmp_path):
    site_directory = tmp_path / "site"
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target", site_directory
    run_command(sys.executable, "-m", "pip", "install", *options, create_package(tmp_path))
    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    module_path = run_command(
        sys.executable,
        "-c",
        "import streamhmm; print(streamhmm.__file__)",
        cwd=tmp_path,
        env=environment,
    )
    assert module_path.startswith(str(site_directory))
    (tmp_path / "work").mkdir()
    demo_output = run_command(
        site_directory / "bin/streamhmm",
        "demo",
        "--duration",
        "3",
        cwd=tmp_path / "work",
        env=environment,
    )
    for pipeline in "room", "machine", "casino":
        assert re.search(rf"{pipeline} +sim1 +\d+ +\w+ \d+%", demo_output)
    assert not list((tmp_path / "work").iterdir())
