"""Names of time zones after timestamps, as in `2025-03-10 09:00 CET`."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import UserError
from streamhmm.common.timezones import load_zone, subtract_utc_offsets
from streamhmm.tables.table import Column, Table

_SUFFIX_PATTERN = (
    r"^(?P<time>.*:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm]\b)?(?:Z| ?[-+]\d\d:?\d\d)?) *[\[(]?"
    r"(?P<zone>(?:UTC|GMT) ?[-+]\d\d?(?::?\d\d)?|utc|[A-Z]{2,4}T|UTC|MSK|MES?Z|[A-Za-z]+/[-+\w/]+)"
    r"[\])]?$"
)
_OFFSET_PATTERN = re.compile(r"(?:UTC|GMT) ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?")
_ABBREVIATIONS_BY_OFFSET_HOURS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "EDT AST",
    -3: "ADT BRT",
    0: "UTC utc GMT WET",
    1: "CET MEZ WEST BST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT",
    8: "AWST HKT SGT",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_OFFSET_BY_ABBREVIATION = {
    abbreviation: 3600 * hours
    for hours, abbreviations in _ABBREVIATIONS_BY_OFFSET_HOURS.items()
    for abbreviation in abbreviations.split()
}
# Several zones use these. Only the other name of the same year, such as CDT, identifies the zone.
_AMBIGUOUS_ABBREVIATIONS = {"CST", "BST", "AST"}


class ZonedText(NamedTuple):
    times: Column
    zones: Column
    """Each cell's zone name, or the empty string."""


def split_zone_names(text: Column) -> ZonedText:
    parts = pc.extract_regex(text, _SUFFIX_PATTERN)
    return ZonedText(
        times=pc.coalesce(pc.struct_field(parts, "time"), text),
        zones=pc.struct_field(parts, "zone").fill_null(""),
    )


def convert_to_utc(
    table: Table, name: str, local_seconds: FloatArray, zones: Column
) -> FloatArray | None:
    """Return Unix times, or None if all rows have one abbreviation whose offset is unknown."""
    encoded = zones.dictionary_encode()
    zone_names = encoded.dictionary.to_pylist()
    codes = encoded.indices.to_numpy()
    seconds = local_seconds.copy()
    for code, zone_name in enumerate(zone_names):
        rows = np.flatnonzero((codes == code) & ~np.isnan(local_seconds))
        if not len(rows):
            continue
        offset = _find_offset(zone_name)
        if "/" in zone_name:
            try:
                zone = load_zone(zone_name)
            except UserError:
                raise table.make_cell_error(rows[0], name, "has an unknown time zone") from None
            seconds[rows] = subtract_utc_offsets(local_seconds[rows], zone)
        elif len(zone_names) == 1 and (offset is None or zone_name in _AMBIGUOUS_ABBREVIATIONS):
            return None
        elif offset is None:
            cause = "has no known time zone, but other rows have one; use an offset such as +01:00"
            raise table.make_cell_error(rows[0], name, cause)
        else:
            seconds[rows] -= offset
    return seconds


def _find_offset(zone_name: str) -> float | None:
    if match := _OFFSET_PATTERN.fullmatch(zone_name):
        offset = 3600 * int(match["hours"]) + 60 * int(match["minutes"] or 0)
        return -offset if match["sign"] == "-" else offset
    return _OFFSET_BY_ABBREVIATION.get(zone_name)
