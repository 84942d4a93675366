"""The kernel cache, in new interpreters that run a small package of kernels."""

import json
import os
import shutil
import subprocess
import sys

import grimp
import pytest

from streamhmm.common.source_digest import find_dependencies
from tests.support.shared import REPOSITORY_ROOT

KERNEL_MODULES = {
    "__init__.py": "",
    "constants.py": "FACTOR = 2\n",
    "unrelated.py": "",
    "callee.py": """
from streamhmm.common.jit import internal_kernel
from streamhmm.constants import FACTOR

@internal_kernel
def scale_value(value):
    return value * FACTOR
""",
    "caller.py": """
from streamhmm import callee
from streamhmm.common.jit import kernel

@kernel
def compute_value(value):
    return callee.scale_value(value) + 1
""",
}
SCRIPT = """
import json
from streamhmm.caller import compute_value
{setup}
values = [compute_value(argument) for argument in {arguments}]
print(json.dumps({{"values": values, "is_cached": not compute_value.stats.cache_misses}}))
"""
# File permissions do not restrict root, so this fails numba's own check for a writable directory.
DENY_WRITES = """
import tempfile
def raise_permission_error(**_):
    raise PermissionError
tempfile.TemporaryFile = raise_permission_error
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "streamhmm"
    shutil.copytree(REPOSITORY_ROOT / "streamhmm/common", directory / "common")
    for name, source in KERNEL_MODULES.items():
        (directory / name).write_text(source)
    return directory


def start_script(package, setup="", arguments=(10,)):
    env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", SCRIPT.format(setup=setup, arguments=arguments)],
        cwd=package.parent,
        env=env | {"XDG_CACHE_HOME": str(package.parent / "user_cache")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_result(process, expected_warning=""):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    assert expected_warning in stderr
    return json.loads(stdout)


def run_script(package, **options):
    return read_result(start_script(package, **options))


def test_only_a_changed_dependency_recompiles_a_kernel(package):
    assert run_script(package) == {"values": [21], "is_cached": False}
    file_count = len(list(package.glob("__pycache__/*")))
    (package / "unrelated.py").write_text("VALUE = 1")
    assert run_script(package) == {"values": [21], "is_cached": True}
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run_script(package) == {"values": [31], "is_cached": False}
    assert len(list(package.glob("__pycache__/*"))) == file_count


def test_process_from_before_an_upgrade_caches_nothing_for_the_new_version(package):
    upgrade = "open('streamhmm/constants.py', 'w').write('FACTOR = 3')"
    assert run_script(package, setup=upgrade)["values"] == [21]
    assert run_script(package)["values"] == [31]


def test_emptied_and_truncated_files_are_replaced(package):
    run_script(package, arguments=(10, 0.25))
    for index, path in enumerate(sorted(package.glob("__pycache__/*"))):
        os.truncate(path, path.stat().st_size // 2 if index % 2 else 0)
    assert run_script(package, arguments=(10, 0.25)) == {"values": [21, 1.5], "is_cached": False}
    assert run_script(package, arguments=(10, 0.25)) == {"values": [21, 1.5], "is_cached": True}


def test_installation_without_a_writable_directory_compiles_and_warns(package):
    (package / "__pycache__").touch()
    (package.parent / "user_cache").touch()
    result = read_result(start_script(package), expected_warning="NUMBA_CACHE_DIR")
    assert result == {"values": [21], "is_cached": False}


def test_read_only_installation_loads_precompiled_kernels(package):
    run_script(package)
    assert run_script(package, setup=DENY_WRITES) == {"values": [21], "is_cached": True}


def test_concurrent_processes_keep_each_signature(package):
    arguments = (10, 0.25, True)
    processes = [start_script(package, arguments=[argument]) for argument in arguments]
    assert [read_result(process)["values"] for process in processes] == [[21], [1.5], [3]]
    assert run_script(package, arguments=arguments) == {"values": [21, 1.5, 3], "is_cached": True}


def test_dependencies_include_the_import_graph():
    def get_module_path(module):
        path = REPOSITORY_ROOT / module.replace(".", "/")
        return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")

    graph = grimp.build_graph("streamhmm", cache_dir=None)
    for module in graph.modules:
        expected_paths = set(map(get_module_path, graph.find_upstream_modules(module)))
        assert expected_paths <= find_dependencies(get_module_path(module)), module
