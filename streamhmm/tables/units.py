"""Units of measurement in cells such as `1.7 kW`, and their conversion to a base unit."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

UNIT_PATTERN = r"[\pL°%‰℃℉][\pL°%/²³·]{0,11}[23]?"

_FACTOR_BY_PREFIX = {
    "p": 1e-12,
    "n": 1e-9,
    "u": 1e-6,
    "μ": 1e-6,
    "m": 1e-3,
    "c": 1e-2,
    "h": 1e2,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
}
_ELECTRICAL_UNITS = {"W", "Wh", "V", "VA", "VAh", "var", "VAr", "varh", "A", "Ah", "Ω", "Hz"}
_BASE_UNITS = _ELECTRICAL_UNITS | {"Pa", "bar", "J", "N", "Nm", "g", "m", "s", "l", "L", "lx"}
_UNPREFIXED_UNITS = {"%", "°", "°C", "°F", "K", "ppm", "ppb", "rpm", "dB", "dBm", "psi", "lux"}


class UnitConversion(NamedTuple):
    base_unit: str
    factor: float


def is_known_unit(unit: str) -> bool:
    return _remove_prefix(unit).base_unit.partition("/")[0] in _BASE_UNITS | _UNPREFIXED_UNITS


def find_conversions(units: Sequence[str]) -> list[UnitConversion]:
    """Return the conversion of each of a column's distinct `units`."""
    conversions = [_remove_prefix(unit) for unit in units]
    # The prefix of a ratio such as km/h or µg/m³ is part of its customary unit.
    if len(set(conversions)) == 1 and "/" in units[0]:
        return [UnitConversion(units[0], 1.0)] * len(units)
    return conversions


def _remove_prefix(unit: str) -> UnitConversion:
    unit = unicodedata.normalize("NFKC", unit)
    numerator = unit.partition("/")[0]
    if unit[0] in _FACTOR_BY_PREFIX and numerator[1:] in _BASE_UNITS:
        return UnitConversion(unit[1:], _FACTOR_BY_PREFIX[unit[0]])
    return UnitConversion(unit, 1.0)
