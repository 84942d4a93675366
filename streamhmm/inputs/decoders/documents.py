"""Conversion of the values that binary formats have, and JSON lacks, to a document."""

import math
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

from streamhmm.common.limits import MAX_NESTING

_JSON_SCALAR_TYPES = {int, str, bool, type(None)}


def convert_to_document(value: Any, depth: int = 1) -> Any:
    """Return `value` with JSON's types only. Raise RecursionError beyond MAX_NESTING.

    A value without an equivalent becomes a string, so that it is invalid only if a field reads it.
    """
    if type(value) is dict and depth <= MAX_NESTING:
        # The usual payload, a flat object of numbers, is returned without a call per value.
        for key, member in value.items():
            is_finite_float = type(member) is float and member - member == 0
            if type(key) is not str or not (is_finite_float or type(member) in _JSON_SCALAR_TYPES):
                break
        else:
            return value
    if type(value) is float:
        return value if math.isfinite(value) else str(value)
    if type(value) in _JSON_SCALAR_TYPES:
        return value
    is_list = type(value) is list or type(value) is tuple
    if not (is_list or type(value) is dict or isinstance(value, Mapping)):
        return _convert_scalar(value)
    if depth > MAX_NESTING:
        raise RecursionError
    if is_list:
        return [convert_to_document(element, depth + 1) for element in value] if value else []
    return {
        str(_convert_scalar(key)): convert_to_document(member, depth + 1)
        for key, member in value.items()
    }


def _convert_scalar(value: object) -> float | str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, str | int | Decimal):
        return str(value)
    return f"a value of type {type(value).__name__}"
