"""Influx line protocol: `spindle,machine=m4 amps=7.9,parts=14i 1773042072250000000`.

A line becomes an object like that of Telegraf's JSON, with `name`, `tags`, `fields` and
`timestamp`. Its tags and fields are also at the top level, so that a signal needs no path.
"""

import json
import re
from typing import Any

from streamhmm.inputs.decoders.lines import LineDecoder

# All quantifiers are possessive, so that matching takes linear time.
_STRING = r'"(?:[^\\"]++|\\.)*+"'
_KEY_PATTERN = r"(?:[^\\=, ]++|\\.)++"
_TAG_VALUE = r"(?:[^\\, ]++|\\.)*+"
_FIELD_VALUE = rf'{_STRING}|[^", ]*+'
_LINE_PATTERN = re.compile(
    rf"((?:[^\\, ]++|\\.)++)((?:,{_KEY_PATTERN}={_TAG_VALUE})*+)"
    rf" ++((?:,?{_KEY_PATTERN}=(?>{_FIELD_VALUE}))++)(?: ++(-?[0-9]{{1,19}}))?"
)
_TAG_PATTERN = re.compile(rf",({_KEY_PATTERN})=({_TAG_VALUE})")
_FIELD_PATTERN = re.compile(rf"({_KEY_PATTERN})=({_FIELD_VALUE})")
_INTEGER_PATTERN = re.compile(r"-?[0-9]{1,20}[iu]")
_ESCAPE_PATTERN = re.compile(r'\\([\\ ,="])')
_SPECIAL_CHARACTER_PATTERN = re.compile(r"[\\ ,=]")
_BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


class InfluxDecoder(LineDecoder):
    merges_samples = True

    def parse_line(self, line: str) -> dict[str, Any] | None:
        line = line.strip()
        if not line or line[0] == "#":
            return None
        match = _LINE_PATTERN.fullmatch(line)
        if not match:
            raise ValueError("expected line protocol, as in `name,tag=a field=1 1773042072`")
        name, tag_text, field_text, timestamp = match.groups()
        tags = dict(_TAG_PATTERN.findall(tag_text)) if tag_text else {}
        fields: dict[str, Any] = {}
        for key, text in _FIELD_PATTERN.findall(field_text):
            try:
                number = float(text)
                fields[key] = number if number - number == 0 else text  # inf and nan stay strings
            except ValueError:
                fields[key] = _parse_other_value(text)
        if "\\" in line:
            name = _unescape(name)
            tags = {_unescape(key): _unescape(value) for key, value in tags.items()}
            fields = {_unescape(key): value for key, value in fields.items()}
        sample = {**tags, **fields, "name": name, "tags": tags, "fields": fields}
        if timestamp:
            sample["timestamp"] = int(timestamp)
        return sample

    def encode_line(self, sample: dict[str, Any]) -> str:
        fields = dict(sample)
        name = _escape(fields.pop("name", "simulated"))
        tags = fields.pop("tags", {})
        timestamp = fields.pop("timestamp", None)
        fields |= fields.pop("fields", {})
        tag_text = "".join(f",{_escape(key)}={_escape(value)}" for key, value in tags.items())
        field_text = ",".join(
            f"{_escape(key)}={json.dumps(value, ensure_ascii=False)}"
            for key, value in fields.items()
            if value is not None
        )
        line = f"{name}{tag_text} {field_text}"
        return line if timestamp is None else f"{line} {round(timestamp * 1e9)}"


def _parse_other_value(text: str) -> object:
    """Parse a field that is not a float. An invalid one stays a string, for the field to reject."""
    if _INTEGER_PATTERN.fullmatch(text):
        return int(text[:-1])
    if text.startswith('"'):
        return _unescape(text[1:-1])
    return _BOOLEANS.get(text.lower(), text)


def _unescape(text: str) -> str:
    return _ESCAPE_PATTERN.sub(r"\1", text)


def _escape(value: object) -> str:
    return _SPECIAL_CHARACTER_PATTERN.sub(r"\\\g<0>", str(value))
