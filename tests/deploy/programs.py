"""Lookup and execution of the external programs that validate deploy/."""

import shutil
import subprocess

import pytest

from tests.support.shared import REPOSITORY_ROOT

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


def find_program(name):
    path = shutil.which(REPOSITORY_ROOT / ".tools" / name / "bin" / name) or shutil.which(name)
    return path or pytest.skip(f"needs {name}, which .ci/run installs")


def run_program(name, *arguments):
    result = subprocess.run([find_program(name), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result
