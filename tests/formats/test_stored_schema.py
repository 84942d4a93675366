from difflib import unified_diff

from streamhmm.engine.operators.registry import OPERATORS
from tests.formats.stored_schema import SCHEMA_PATH, build_example_spec, describe_stored_schema

INSTRUCTIONS = """The stored schema has changed, and data from earlier versions must still load.
1. Declare the change as tests/formats/README.md explains.
2. Run `python -m tests.formats.stored_schema` to update stored_schema.txt.
"""


def test_stored_schema_matches_the_pinned_description():
    pinned_lines = SCHEMA_PATH.read_text().splitlines()
    differences = list(
        unified_diff(pinned_lines, describe_stored_schema(), "pinned", "current", n=0, lineterm="")
    )
    assert not differences, INSTRUCTIONS + "\n".join(differences)


def test_pinned_description_covers_every_operator():
    pipelines = build_example_spec().pipelines.values()
    covered_keys = {spec.key for pipeline in pipelines for spec in pipeline.derived.values()}
    assert covered_keys == {operator.key for operator in OPERATORS}, (
        "Use the new operator in ADDITIONAL_PIPELINES of tests/formats/stored_schema.py"
    )
