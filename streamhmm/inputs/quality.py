"""A field's `quality`: a second value in the payload that says whether the first is usable."""

from typing import Any

from streamhmm.inputs.converters import NO_MATCH, make_option_matcher
from streamhmm.inputs.json_path import ABSENT, JsonPath
from streamhmm.inputs.spec import QualitySpec


class QualityCheck:
    def __init__(self, spec: QualitySpec, path: JsonPath) -> None:
        self.path = path
        self._accepts_null = None in spec.good
        self._find_option = make_option_matcher([good for good in spec.good if good is not None])

    def mask_value(self, value: Any, quality: Any) -> Any:
        """Return `value`, or None if it is to be missing. Either argument may be ABSENT."""
        if quality is ABSENT and value is ABSENT:
            return value
        if quality is ABSENT or quality is None:
            return value if self._accepts_null else None
        return None if self._find_option(quality) == NO_MATCH else value
