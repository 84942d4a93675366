"""Lines of delimited values, which the input's `columns` names."""

import csv
import io
from typing import Any, Self

from pydantic import Field, model_validator

from streamhmm.common.schema import ConfigModel, Name, require_distinct
from streamhmm.inputs.decoders.lines import LineDecoder


class CsvOptions(ConfigModel):
    columns: list[Name] = Field(min_length=1)
    delimiter: str = Field(default=",", pattern='^[^"\r\n]$')

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        require_distinct(self.columns, "columns")
        return self


class CsvDecoder(LineDecoder):
    options_model = CsvOptions

    def __init__(self, options: CsvOptions) -> None:
        super().__init__(options)
        self._columns = options.columns
        self._delimiter = options.delimiter

    def parse_line(self, line: str) -> dict[str, Any] | None:
        if not line:
            return None
        try:
            (cells,) = csv.reader([line], delimiter=self._delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise ValueError(f"invalid CSV: {error}") from None
        column_count = len(self._columns)
        # An extra cell, as from a decimal comma, may have moved values into the wrong columns.
        if len(cells) > column_count and any(cells[column_count:]):
            raise ValueError(f"there are {len(cells)} cells, but `columns` names {column_count}")
        is_header = cells == self._columns
        return None if is_header else dict(zip(self._columns, cells, strict=False))

    def encode_line(self, sample: dict[str, Any]) -> str:
        output = io.StringIO()
        writer = csv.writer(output, delimiter=self._delimiter, lineterminator="")
        writer.writerow(sample.get(column) for column in self._columns)
        return output.getvalue()
