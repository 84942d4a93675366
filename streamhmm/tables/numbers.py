"""Parsing of numeric columns, with a decimal point or a decimal comma."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamhmm.common.arrays import FloatArray
from streamhmm.tables.table import Column, Table, is_text, match_cells, to_text
from streamhmm.tables.units import UNIT_PATTERN, UnitConversion, find_conversions, is_known_unit

MISSING_VALUE_PATTERN = r"(?i:|-?nan|none|null|unknown|unavailable|n/?a|#n/a|<na>|nat)"

_DECIMAL_MARKS = (".", ",")
_DIGIT_GROUP_SPACES = " \u00a0\u202f'"
_THOUSANDS_PATTERN_BY_MARK = {".": f"[,{_DIGIT_GROUP_SPACES}]", ",": f"[.{_DIGIT_GROUP_SPACES}]"}
_NUMBER_PATTERN_BY_MARK = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:[eE][-+]?\d+)?"
    for mark, thousands in _THOUSANDS_PATTERN_BY_MARK.items()
}
NUMBER_PATTERN = f"{_NUMBER_PATTERN_BY_MARK['.']}|{_NUMBER_PATTERN_BY_MARK[',']}"

_QUANTITY_PATTERN = rf"(?P<number>{NUMBER_PATTERN})[ \x{{a0}}\x{{202f}}]*(?P<unit>{UNIT_PATTERN})"
# With no more distinct values than this, cells such as 1a and 2b are symbols.
_MAX_SYMBOL_COUNT = 10
_CONTAINS_COMMA_PATTERN = ".*,.*"
_TYPE_SAMPLE_SIZE = 50_000
_DECIMAL_MARK_SAMPLE_SIZE = 2000


def is_numeric(table: Table, name: str) -> bool:
    """Return whether a column has a numeric type, or at least half of its values are numbers."""
    column = table.get_column(name)
    if not is_text(column):
        return bool(
            pa.types.is_integer(column.type)
            or pa.types.is_floating(column.type)
            or pa.types.is_decimal(column.type)
        )
    stride = 1 + len(column) // _TYPE_SAMPLE_SIZE
    text = to_text(column.take(np.arange(0, len(column), stride)))
    number_count = match_cells(text, NUMBER_PATTERN).sum()
    value_count = (~match_cells(text, MISSING_VALUE_PATTERN)).sum()
    if 2 * number_count >= value_count:
        return True
    quantities = _split_quantities(text).drop_null()
    if 2 * (number_count + len(quantities)) < value_count:
        return False
    units = pc.unique(quantities.field("unit")).to_pylist()
    return all(map(is_known_unit, units)) or len(pc.unique(text)) > _MAX_SYMBOL_COUNT


def read_numbers(table: Table, name: str) -> FloatArray:
    """Return a column as finite numbers, with NaN for missing values, or raise UserError."""
    column = table.get_column(name)
    if is_text(column) or not (is_numeric(table, name) or pa.types.is_boolean(column.type)):
        column = _parse_text_column(table, name)
    numbers = np.array(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    if (is_infinite := np.isinf(numbers)).any():
        raise table.make_cell_error(int(is_infinite.argmax()), name, "is not a finite number")
    return numbers


def find_unit_conversions(table: Table, name: str) -> dict[str, UnitConversion]:
    """Return the conversion of each unit that follows a number in the column."""
    if not is_text(table.get_column(name)):
        return {}
    quantities = _split_quantities(table.get_text(name)).drop_null()
    units = pc.unique(quantities.field("unit")).to_pylist()
    return dict(zip(units, find_conversions(units), strict=True))


def normalize_decimal_marks(table: Table, name: str) -> Column:
    """Return a column's text with a decimal point in each number. Other cells are unchanged."""
    text = table.get_text(name)
    is_number = match_cells(text, NUMBER_PATTERN)
    if not (is_number & match_cells(text, _CONTAINS_COMMA_PATTERN)).any():
        return text
    normalized_text = _normalize_numbers(table, name, pc.if_else(is_number, text, None))
    return pc.if_else(is_number, normalized_text, text)


def _parse_text_column(table: Table, name: str) -> Column:
    """Return a column that can be cast to float64."""
    text = table.get_text(name)
    text = pc.if_else(pc.equal(text, ""), None, text)
    if table.dialect.decimal != "," and table.dialect.separator != ";":
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            pass
    is_missing = match_cells(text, MISSING_VALUE_PATTERN)
    text = pc.if_else(is_missing, None, text)
    quantities = _split_quantities(text)
    # A few cells with a suffix among plain numbers are typing errors, unless those are all 0.
    is_plain = match_cells(text, NUMBER_PATTERN) & ~match_cells(text, "[-+0.,]+")
    if len(quantities) - quantities.null_count <= is_plain.sum():
        return _normalize_numbers(table, name, text)
    if is_plain.any():
        cause = "has no unit, but other cells have one; add the unit"
        raise table.make_cell_error(int(is_plain.argmax()), name, cause)
    number_text = pc.coalesce(pc.struct_field(quantities, "number"), text)
    numbers = _normalize_numbers(table, name, number_text).cast(pa.float64())
    return pc.multiply(numbers, _read_factors(table, name, pc.struct_field(quantities, "unit")))


def _split_quantities(text: Column) -> Column:
    """Return a struct of `number` and `unit` for each cell, or null if it has no unit."""
    has_unit = match_cells(text, _QUANTITY_PATTERN) & ~match_cells(text, NUMBER_PATTERN)
    return pc.extract_regex(pc.if_else(has_unit, text, None), f"^{_QUANTITY_PATTERN}$")


def _read_factors(table: Table, name: str, units: Column) -> Column:
    """Return each cell's factor to the base unit, which must be the same in all cells."""
    encoded = units.dictionary_encode()
    conversions = find_conversions(encoded.dictionary.to_pylist())
    for code, conversion in enumerate(conversions):
        if conversion.base_unit != conversions[0].base_unit:
            cause = (
                f"is not in {conversions[0].base_unit}, as earlier cells are; convert the column "
                f"to one unit, or add --emission {name}=categorical"
            )
            raise table.make_cell_error(pc.index(encoded.indices, code).as_py(), name, cause)
    factors = pa.array([conversion.factor for conversion in conversions])
    return factors.take(encoded.indices).fill_null(1.0)


def _normalize_numbers(table: Table, name: str, text: Column) -> Column:
    """Rewrite each number with a decimal point and without thousands separators."""
    is_null = text.is_null().to_numpy(zero_copy_only=False)
    candidate_marks = (table.dialect.decimal,) if table.dialect.decimal else _DECIMAL_MARKS
    is_valid_by_mark = {
        mark: is_null | match_cells(text, _NUMBER_PATTERN_BY_MARK[mark]) for mark in candidate_marks
    }
    decimal_mark = max(candidate_marks, key=lambda mark: int(is_valid_by_mark[mark].sum()))
    if not is_valid_by_mark[decimal_mark].all():
        row = int(is_valid_by_mark[decimal_mark].argmin())
        cause = "is not a number"
        if match_cells(text[row : row + 1], NUMBER_PATTERN).all():
            cause = f"does not have the decimal mark {decimal_mark!r}"
        raise table.make_cell_error(row, name, f"{cause}; correct it, or leave the cell empty")
    if len(candidate_marks) > 1 and all(is_valid.all() for is_valid in is_valid_by_mark.values()):
        decimal_mark = "."
        if (is_ambiguous := match_cells(text, ".*[.,].*")).any():
            decimal_mark = _infer_decimal_mark(table, name, int(is_ambiguous.argmax()))
    text = pc.replace_substring_regex(text, _THOUSANDS_PATTERN_BY_MARK[decimal_mark], "")
    return pc.replace_substring(text, decimal_mark, ".")


def _infer_decimal_mark(table: Table, name: str, ambiguous_row: int) -> str:
    """Resolve an ambiguous number such as 1,234 from the decimal marks of the other columns."""
    detected_marks = set()
    for column in filter(is_text, table.columns):
        text = to_text(column[:_DECIMAL_MARK_SAMPLE_SIZE])
        is_valid_with_point = match_cells(text, _NUMBER_PATTERN_BY_MARK["."])
        is_valid_with_comma = match_cells(text, _NUMBER_PATTERN_BY_MARK[","])
        has_comma = match_cells(text, _CONTAINS_COMMA_PATTERN)
        if (is_valid_with_point & ~is_valid_with_comma).any():
            detected_marks.add(".")
        if (is_valid_with_comma & ~is_valid_with_point & has_comma).any():
            detected_marks.add(",")
    if len(detected_marks) == 1:
        return detected_marks.pop()
    has_comma = match_cells(table.get_text(name), _CONTAINS_COMMA_PATTERN)
    if table.dialect.separator != ";" and not has_comma.any():
        return "."
    raise table.make_cell_error(
        ambiguous_row,
        name,
        "could have a decimal mark or a thousands separator; add --decimal . or --decimal ,",
    )
