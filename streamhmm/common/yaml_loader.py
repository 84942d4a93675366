"""Loading of YAML and JSON files within fixed limits, with errors located by file and line."""

import re
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML, ScalarNode
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from streamhmm.common.errors import UserError
from streamhmm.common.limits import MAX_FILE_BYTES, MAX_FILE_VALUES, MAX_NESTING
from streamhmm.common.nesting import iter_nesting_levels
from streamhmm.common.plain_yaml import NotPlainError, parse_plain_document
from streamhmm.common.validation_errors import EXPECTED_MAPPING_MESSAGE, format_validation_error

ResultT = TypeVar("ResultT")

_NONCANONICAL_NUMBER_PATTERN = re.compile(r"0\d+|\d+(_\d+)+|\d+\.\d+0")
_CANONICAL_FLOAT_PATTERN = re.compile(r"-?[0-9]+(?:\.[0-9]*[1-9]|(?:\.[0-9]+)?e[-+][0-9]+)")
_SCALAR_CACHE_SIZE = 1024
_MERGE_TAG = "tag:yaml.org,2002:merge"
_VALUE_TAG = "tag:yaml.org,2002:value"
# Text copied from a web page or a word processor often has these in place of a space.
_UNICODE_SPACE = r"[\u00a0\u2000-\u200b\u202f\u3000]"
_MISPLACED_SPACE_PATTERN = re.compile(
    rf"^[ -]*{_UNICODE_SPACE}|{_UNICODE_SPACE} *:|[:,] *{_UNICODE_SPACE}"
)


class _NumberLiteral(float):
    """A number whose `str` is its source text."""

    source_text: str

    def __str__(self) -> str:
        return self.source_text


class _ExpansionLimitError(Exception):
    """The `<<` merges of a document copy more than MAX_FILE_VALUES entries."""


class _Constructor(SafeConstructor):
    _flattened_entry_count = 0

    def flatten_mapping(self, node: Any) -> None:
        """Resolve `<<` merges. Drop overridden entries, or each level would multiply them."""
        has_merge = any(key_node.tag == _MERGE_TAG for key_node, _ in node.value)
        super().flatten_mapping(node)
        self._flattened_entry_count += len(node.value)
        if self._flattened_entry_count > MAX_FILE_VALUES:
            raise _ExpansionLimitError
        if has_merge:
            entries_by_key = {}
            for key_node, value_node in node.value:
                key = (key_node.tag, key_node.value) if key_node.id == "scalar" else key_node
                entries_by_key[key] = (key_node, value_node)
            node.value = list(entries_by_key.values())
            node.merge = []

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        """Keep the source text of numbers such as 007 and 1.10, because they may be names."""
        value = super().construct_object(node, deep)
        if type(value) in (int, float) and _NONCANONICAL_NUMBER_PATTERN.fullmatch(node.value):
            value = _NumberLiteral(value)
            value.source_text = node.value
        return value


def load_yaml_file(path: Path, validate: Callable[[dict[str, Any]], ResultT]) -> ResultT:
    """Parse the file at `path` and return `validate(content)`. Raise UserError if it is invalid."""
    source = _read_source(path)
    try:
        return _load_source(path, source, validate)
    except UserError as error:
        if note := _describe_misplaced_space(path, source):
            raise UserError(f"{note}\n{error}") from None
        raise


def _describe_misplaced_space(path: Path, source: bytes) -> str:
    """Locate the first Unicode space that stands where YAML's syntax expects an ASCII space."""
    for line_number, line in enumerate(source.decode(errors="replace").split("\n"), start=1):
        text, _, _comment = line.partition("#")
        if match := _MISPLACED_SPACE_PATTERN.search(text):
            character = match[0].strip(" -:,")
            return (
                f"{path}:{line_number}: this line contains a {unicodedata.name(character).lower()} "
                f"(U+{ord(character):04X}), which YAML reads as text; replace it with a plain space"
            )
    return ""


def _load_source(
    path: Path, source: bytes, validate: Callable[[dict[str, Any]], ResultT]
) -> ResultT:
    content = _parse_source(path, source)
    _check_document_limits(path, content)
    try:
        return validate(content)
    except ValidationError as error:
        root_node = None
        with suppress(YAMLError):  # libyaml accepts more, such as a tab within a scalar
            root_node = YAML(typ="safe").compose(source)
        raise UserError(format_validation_error(error, str(path), root_node)) from None


def _read_source(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if len(source) > MAX_FILE_BYTES:
        raise UserError(f"{path}: the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    return source


def _parse_document(source: bytes) -> object:
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _Constructor

    @lru_cache(_SCALAR_CACHE_SIZE)
    def construct_scalar(text: str) -> object:
        tag = parser.resolver.resolve(ScalarNode, text, (True, False))
        if tag in (_MERGE_TAG, _VALUE_TAG):
            raise NotPlainError
        return parser.constructor.construct_document(ScalarNode(tag, text))

    def convert_scalar(text: str) -> object:
        # A large model consists mostly of distinct floats.
        return float(text) if _CANONICAL_FLOAT_PATTERN.fullmatch(text) else construct_scalar(text)

    try:
        return parse_plain_document(source, convert_scalar)
    except NotPlainError:
        return parser.load(source)


def _parse_source(path: Path, source: bytes) -> dict[str, Any]:
    # ruamel.yaml's messages quote the invalid text, which may be a password, so none is passed on.
    try:
        with warnings.catch_warnings(action="ignore"):
            content = _parse_document(source)
    except MarkedYAMLError as error:
        line_number = (error.problem_mark or error.context_mark).line + 1
        cause = _describe_syntax_error(error)
        raise UserError(f"{path}:{line_number}: not valid YAML: {cause}") from None
    except YAMLError:
        raise UserError(f"{path}: cannot decode the file as text; save it as UTF-8") from None
    except _ExpansionLimitError:
        raise _make_expansion_error(path) from None
    except RecursionError:
        raise _make_nesting_error(path) from None
    except (ValueError, TypeError, LookupError, AssertionError, AttributeError, OverflowError):
        raise UserError(f"{path}: not valid YAML: cannot parse a tag, key or date") from None
    if not isinstance(content, dict):
        raise UserError(f"{path}: {EXPECTED_MAPPING_MESSAGE}")
    return content


def _describe_syntax_error(error: MarkedYAMLError) -> str:
    if isinstance(error, DuplicateKeyError):
        return "this key appears twice"
    problem = str(error.problem)
    if "for the tag" in problem:
        return "a string that starts with ! must be quoted"
    if "found undefined" in problem:
        description, _, _ = problem.partition(" '")
        return description
    return problem


def _check_document_limits(path: Path, content: dict[str, Any]) -> None:
    """YAML aliases let a small file expand to a very large or cyclic document."""
    value_count = 0
    for depth, containers in enumerate(iter_nesting_levels(content), start=1):
        value_count += sum(map(len, containers))
        if depth > MAX_NESTING:
            raise _make_nesting_error(path)
        if value_count > MAX_FILE_VALUES:
            raise _make_expansion_error(path)


def _make_expansion_error(path: Path) -> UserError:
    return UserError(f"{path}: the document expands to more than {MAX_FILE_VALUES:,} values")


def _make_nesting_error(path: Path) -> UserError:
    return UserError(
        f"{path}: the document is nested deeper than the limit of {MAX_NESTING} levels"
    )
