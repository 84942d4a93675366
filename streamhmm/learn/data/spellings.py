"""Matching of labels and symbols that differ only in case, Unicode form or number format."""

import math

from streamhmm.hmm.features import normalize_value
from streamhmm.tables.table import normalize_name


def normalize_spelling(text: str) -> float | str:
    """Return a key that is equal for `IN.` and `in`, and for `1` and `1.0`."""
    key = normalize_value(normalize_name(text).rstrip(".") or text)
    return key if isinstance(key, str) or math.isfinite(key) else text.casefold()


def deduplicate_spellings(texts: list[str]) -> list[str]:
    """Return the first spelling of each value: numbers in ascending order, then sorted strings."""
    spellings: dict[float | str, str] = {}
    for text in texts:
        spellings.setdefault(normalize_spelling(text), text)
    sorted_keys = sorted(spellings, key=lambda key: (isinstance(key, str), key))
    return [spellings[key] for key in sorted_keys]
