import pytest
from ruamel.yaml import YAML, YAMLError

from streamhmm.common import yaml_loader
from streamhmm.common.errors import UserError
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.config.loader import load_config


def load_text(directory, text):
    path = directory / "document.yaml"
    path.write_text(text)
    return load_yaml_file(path, dict)


def test_nested_merges_do_not_multiply(tmp_path):
    lines = ["m0: &m0 {a: 0, b: 0}"]
    for level in range(1, 20):
        aliases = ", ".join([f"*m{level - 1}"] * 9)
        lines.append(f"m{level}: &m{level} {{<<: [{aliases}], b: {level}}}")
    assert load_text(tmp_path, "\n".join(lines))["m19"] == {"a": 0, "b": 19}


def test_own_keys_and_earlier_merges_take_precedence(tmp_path):
    text = "x: &x {a: 1, b: 1}\ny: &y {a: 2, b: 2, c: 2}\nz: {b: 3, <<: [*x, *y]}"
    assert load_text(tmp_path, text)["z"] == {"a": 1, "b": 3, "c": 2}


def test_merged_entries_count_toward_the_value_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(yaml_loader, "MAX_FILE_VALUES", 100)
    aliases = ", ".join(["*x"] * 60)
    with pytest.raises(UserError, match="expands to more than 100 values"):
        load_text(tmp_path, f"x: &x {{a: 1, b: 1}}\ny: {{<<: [{aliases}]}}")


@pytest.mark.parametrize(
    "line", ["  url:\u00a0mqtt://host", "  url\u00a0: mqtt://host", "\u00a0\u00a0url: mqtt://host"]
)
def test_no_break_space_is_named_with_its_line(tmp_path, line):
    path = tmp_path / "config.yaml"
    path.write_text(f"# note:\u00a0a comment\nbroker:\n{line}\n  qos: 1\n")
    with pytest.raises(UserError, match=r"config.yaml:3: .* no-break space \(U\+00A0\)"):
        load_config(path)


SCALAR_TEXTS = [
    *["1", "-1", "007", "1_000", "0x1F", "0o17", "1.10", "1.5", "-0.25", "1e3", "1.0e-05", "5."],
    *[".5", "+1.5", ".inf", "00.5", "true", "True", "on", "no", "null", "~", "12:30", "2026-01-02"],
    *["a b", "mqtt://host:1883", "in/+/x", "'1.5'", '"\\u00e9\\n"', '"\\ud83d\\ude00"', "ü", "="],
    *["", "''", "a?b", "a:b", "-", "{a: 1, a: 2}", "[1, [2, {b: }]]", "!!str 1", "|\n  1.5", "<<"],
]


def describe_outcome(parse, text):
    """Include each value's type, and the source text that a name such as 007 keeps."""

    def describe_value(value):
        if isinstance(value, dict):
            return [(describe_value(key), describe_value(item)) for key, item in value.items()]
        if isinstance(value, list):
            return [describe_value(item) for item in value]
        return (type(value), str(value))

    try:
        return describe_value(parse(text.encode()))
    except (YAMLError, TypeError) as error:
        return type(error)


@pytest.mark.parametrize("template", ["k: %s", "k:\n- %s\n- 1", "k: [%s, 2]", "%s: 1", "{k: %s}"])
def test_libyaml_path_agrees_with_ruamel(template):
    def parse_with_ruamel(source):
        parser = YAML(typ="safe", pure=True)
        parser.Constructor = yaml_loader._Constructor
        return parser.load(source)

    for scalar_text in SCALAR_TEXTS:
        text = template % scalar_text
        expected = describe_outcome(parse_with_ruamel, text)
        assert describe_outcome(yaml_loader._parse_document, text) == expected, text
