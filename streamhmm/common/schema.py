"""The pydantic base class and field types of configuration and model files."""

import difflib
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.limits import MAX_NAME_LENGTH


class ConfigModel(BaseModel):
    """A section of a user's file. It is immutable, and rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @classmethod
    def get_valid_keys(cls, content: dict[Any, Any]) -> list[str]:
        """Return the keys that `content` may have. A subclass can make them depend on it."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, content: object) -> object:
        if not isinstance(content, dict):
            return content
        valid_keys = cls.get_valid_keys(content)
        for key in content:
            if key in valid_keys:
                continue
            if suggestions := difflib.get_close_matches(str(key).lower(), valid_keys, n=1):
                raise FieldError(f"unknown key; did you mean {suggestions[0]}?", str(key))
            raise FieldError(f"unknown key; expected {', '.join(valid_keys)}", str(key))
        return content


def _coerce_to_string(value: object) -> object:
    """YAML reads names such as `7` and `true` as numbers and booleans."""
    return str(value).lower() if isinstance(value, int | float) else value


def _validate_name(name: str) -> str:
    # The value is not quoted, because user names and client ids have this type too.
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(f"a name must have 1 to {MAX_NAME_LENGTH} printable characters")
    return name


Name = Annotated[str, BeforeValidator(_coerce_to_string), AfterValidator(_validate_name)]


def require_distinct(values: Sequence[object], *key_path: str | int) -> None:
    """Raise FieldError at `key_path` if `values` contains a duplicate."""
    seen_values = set()
    for value in values:
        if value in seen_values:
            raise FieldError(f"{quote_value(value)} appears twice", *key_path)
        seen_values.add(value)
