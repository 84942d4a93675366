"""Code outside the engine package reads per-stream arrays only through engine/query.py."""

import ast
from pathlib import Path

import streamhmm
from tests.support.engines import EngineHarness

PACKAGE_DIRECTORY = Path(streamhmm.__file__).parent
# The hmm package is below the engine, and has a filter bank of its own.
EXEMPT_PACKAGES = {"engine", "hmm"}
# The Pipeline attributes through which the arrays are reachable.
INTERNAL_ATTRIBUTES = {
    "filter_bank",
    "input_queue",
    "scheduler",
    "slot_arrays",
    "status_tracker",
    "stream_table",
}


def find_internal_accesses(source):
    """Return the attribute nodes in `source` that name one of INTERNAL_ATTRIBUTES."""
    return [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and node.attr in INTERNAL_ATTRIBUTES
    ]


def test_internal_attributes_exist_and_are_detected():
    pipeline = EngineHarness().engine.pipelines["m"]
    for attribute in INTERNAL_ATTRIBUTES:
        assert hasattr(pipeline, attribute)
        assert find_internal_accesses(f"engine.pipelines[name].{attribute}.arrays")


def test_other_packages_do_not_access_pipeline_internals():
    violations = []
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        if relative_path.parts[0] not in EXEMPT_PACKAGES:
            for node in find_internal_accesses(path.read_text(encoding="utf-8")):
                violations.append(f"{relative_path}:{node.lineno}: .{node.attr}")
    assert not violations, "use or extend streamhmm/engine/query.py instead"
