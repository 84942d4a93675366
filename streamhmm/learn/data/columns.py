"""Table columns as features: their emission families and their encoded values."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, UserError, quote_value
from streamhmm.hmm.emissions.estimator import DEFAULT_COMPONENT_COUNT, Column
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS, load_family
from streamhmm.hmm.features import BooleanFeature, CategoricalFeature, Feature, Symbol
from streamhmm.learn.data.scale import measure_scale
from streamhmm.learn.data.spellings import deduplicate_spellings
from streamhmm.tables import Table
from streamhmm.tables.numbers import MISSING_VALUE_PATTERN, NUMBER_PATTERN, is_numeric, read_numbers
from streamhmm.tables.table import match_cells

MAX_SYMBOLS = 1000
_MAX_NUMERIC_SYMBOLS = 10
_MIN_ZERO_FRACTION = 0.2
_MAX_MAGNITUDE = 1e100


class EncodedColumns(NamedTuple):
    columns: list[Column]
    values: FloatArray
    """(D, N), with one row per column."""


class _FamilyChoice(NamedTuple):
    family: str
    component_count: int = DEFAULT_COMPONENT_COUNT
    is_suggested: bool = False


def encode_column(table: Table, feature: Feature) -> FloatArray:
    """Return the feature's column as the numbers that densities take."""
    cause = f"is not {feature.expected}"
    if not isinstance(feature, BooleanFeature | CategoricalFeature):
        numbers, is_invalid = feature.from_array(read_numbers(table, feature.name))
        if is_invalid.any():
            raise table.make_cell_error(int(is_invalid.argmax()), feature.name, cause)
        return numbers
    texts, codes = table.factorize_column(feature.name)
    numbers = np.full(len(texts), np.nan)
    for code, text in enumerate(texts):
        try:
            numbers[code] = feature.encode(text)
        except MessageRejectedError:
            if not re.fullmatch(MISSING_VALUE_PATTERN, text):
                first_row = int((codes == code).argmax())
                raise table.make_cell_error(first_row, feature.name, cause) from None
    return numbers[codes]


def read_columns(
    table: Table, features: Sequence[str], families: Mapping[str, str], states: Sequence[str]
) -> EncodedColumns:
    """Encode `features`, each for its entry in `families` or else for a suggested family."""
    for name in families:
        if name not in features:
            raise UserError(
                f"--emission: {quote_value(name)} is not one of the features "
                f"{quote_value(features)}"
            )
    columns: list[Column] = []
    column_values = []
    for requested_name in features:
        if option := families.get(requested_name):
            choice = _parse_family_option(requested_name, option)
        else:
            choice = _FamilyChoice(_suggest_family(table, requested_name), is_suggested=True)
        estimator_class = load_family(choice.family).estimator_class
        for name in estimator_class.get_column_names(requested_name, states):
            symbols: tuple[Symbol, ...] = ()
            if estimator_class.feature_class is CategoricalFeature:
                symbols = _read_symbols(table, name)
                feature = CategoricalFeature(name, symbols) if symbols else Feature(name)
            else:
                feature = estimator_class.feature_class(name)
            values = encode_column(table, feature)
            check_values(table, name, values)
            has_single_value = bool(np.nanmin(values) == np.nanmax(values))
            column = Column(
                name=name,
                requested_name=requested_name,
                index=len(columns),
                family=choice.family,
                scale=measure_scale(values),
                is_family_suggested=choice.is_suggested,
                is_constant=estimator_class.is_location_scale and has_single_value,
                symbols=symbols,
                component_count=choice.component_count,
            )
            columns.append(column)
            column_values.append(values)
    return EncodedColumns(columns, np.array(column_values))


def check_values(table: Table, name: str, values: FloatArray) -> None:
    if np.isnan(values).all():
        raise UserError(
            f"{table.origin}: column {quote_value(name)} has no values; remove it from --features"
        )
    is_too_large = np.abs(values) > _MAX_MAGNITUDE
    if is_too_large.any():
        cause = f"is too large: the limit for a reading is {_MAX_MAGNITUDE:g}"
        raise table.make_cell_error(int(is_too_large.argmax()), name, cause)


def _parse_family_option(name: str, option: str) -> _FamilyChoice:
    """Parse `family` or `family:component_count`."""
    family, _, count_text = option.strip().lower().replace("-", "_").partition(":")
    if family not in FAMILY_CLASS_PATHS:
        raise UserError(
            f"{name}: unknown emission family {quote_value(option)}; "
            f"expected one of {', '.join(FAMILY_CLASS_PATHS)}"
        )
    if not count_text:
        return _FamilyChoice(family)
    max_count = load_family(family).estimator_class.max_component_count
    if not max_count:
        raise UserError(
            f"{name}: {family} takes no component count; remove {quote_value(':' + count_text)}"
        )
    if count_text not in map(str, range(1, max_count + 1)):
        raise UserError(
            f"{name}: the component count of {family} must be from 1 to {max_count}, "
            f"got {quote_value(count_text)}"
        )
    return _FamilyChoice(family, component_count=int(count_text))


def _suggest_family(table: Table, name: str) -> str:
    if not is_numeric(table, name):
        try:
            encode_column(table, BooleanFeature(name))
        except UserError:
            _reject_malformed_numbers(table, name)
            return "categorical"
        return "bernoulli"
    values = read_numbers(table, name)
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max() or (values < 0).any() or (values % 1).any():
        return "gaussian"
    if values.max() == 1:
        return "bernoulli"
    if _has_poisson_dispersion(values) and np.median(values) < 100:
        return "poisson"
    return "negative_binomial" if _has_scattered_zeros(values) else "gaussian"


def _has_scattered_zeros(values: FloatArray) -> bool:
    """Return whether zeros are common between other values, unlike those of an idle machine.

    A Gaussian state would collapse onto such zeros.
    """
    is_zero = values == 0
    follows_nonzero = ~is_zero[:-1]
    if is_zero.mean() < _MIN_ZERO_FRACTION or not follows_nonzero.any():
        return False
    return bool(is_zero[1:][follows_nonzero].mean() > _MIN_ZERO_FRACTION)


def _has_poisson_dispersion(values: FloatArray) -> bool:
    """For two Poisson counts a and b with the same rate, (a - b)^2 / (a + b) has a mean of 1."""
    sums = values[1:] + values[:-1]
    differences = np.diff(values)
    # The clip limits the effect of state changes.
    dispersion = (differences[sums > 0] ** 2 / sums[sums > 0]).clip(max=6).mean()
    return bool(0.75 < dispersion < 1.75)


def _reject_malformed_numbers(table: Table, name: str) -> None:
    """Numbers with a unit suffix, or mixed with placeholders, would each become a symbol."""
    texts, _ = table.factorize_column(name)
    numeric_count = sum(bool(re.match(r"[-+]?\d", text)) for text in texts)
    if numeric_count > max(_MAX_NUMERIC_SYMBOLS, len(texts) / 2):
        is_valid = match_cells(table.get_text(name), f"{MISSING_VALUE_PATTERN}|{NUMBER_PATTERN}")
        cause = f"is not a number; correct it, or add --emission {name}=categorical"
        raise table.make_cell_error(int(is_valid.argmin()), name, cause)


def _read_symbols(table: Table, name: str) -> tuple[Symbol, ...]:
    texts, _ = table.factorize_column(name)
    texts = [text for text in texts if not re.fullmatch(MISSING_VALUE_PATTERN, text)]
    if len(texts) > MAX_SYMBOLS:
        raise UserError(
            f"{table.origin}: {name} has {len(texts):,} distinct values, such as "
            f"{quote_value(texts[0])}; the limit for a categorical feature is {MAX_SYMBOLS:,}"
        )
    return tuple(
        int(text) if text.isdecimal() and text == str(int(text)) else text
        for text in deduplicate_spellings(texts)
    )
