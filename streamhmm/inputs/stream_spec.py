"""The schema of one entry of a pipeline's `streams`: its calibration and its metric labels."""

import re
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Tag, model_validator

from streamhmm.common.errors import quote_value
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.hmm.parameters import LIST_TAG, SCALAR_TAG, get_shape_tag

_RESERVED_LABELS = {"pipeline", "stream", "state", "horizon", "alert", "job", "instance"}
_LABEL_NAME_PATTERN = re.compile(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*")
_PerSignal = Annotated[
    Annotated[dict[Name, float], Tag(LIST_TAG)] | Annotated[float, Tag(SCALAR_TAG)],
    Discriminator(get_shape_tag),
]


def _validate_label_name(name: str) -> str:
    if name in _RESERVED_LABELS or not _LABEL_NAME_PATTERN.fullmatch(name):
        raise ValueError(
            f"{quote_value(name)} is invalid: a label's name may contain only letters, digits "
            f"and _, and must not be one of {', '.join(sorted(_RESERVED_LABELS))}"
        )
    return name


class StreamSpec(ConfigModel):
    """A configured stream. A scalar `scale` or `offset` applies to every numeric signal."""

    scale: _PerSignal = {}
    offset: _PerSignal = {}
    labels: dict[Annotated[str, AfterValidator(_validate_label_name)], Name] = {}

    @model_validator(mode="before")
    @classmethod
    def _replace_null_with_defaults(cls, content: object) -> object:
        return {} if content is None else content
