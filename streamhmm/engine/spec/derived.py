"""Parsing an entry of `derived` into the spec of the operator that it selects."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny, create_model

from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.schema import ConfigModel
from streamhmm.engine.operators.base import OperatorSpec
from streamhmm.engine.operators.registry import OPERATORS

_ALL_FIELDS: dict[str, Any] = {
    key: (object, None) for operator in OPERATORS for key in operator.model_fields
}
_AllOperatorKeys = create_model("_AllOperatorKeys", __base__=ConfigModel, **_ALL_FIELDS)
"""Accepts a mapping with the keys of any operators, and suggests one for a misspelled key."""


def _parse_operator_spec(content: Any) -> OperatorSpec:
    if isinstance(content, OperatorSpec):
        return content
    _AllOperatorKeys.model_validate(content)
    selected = [operator for operator in OPERATORS if content.get(operator.key) is not None]
    if len(selected) != 1:
        valid_keys = ", ".join(operator.key for operator in OPERATORS)
        raise ValueError(f"must have exactly one of {valid_keys}, but has {len(selected)}")
    (operator,) = selected
    options = {}
    for key, value in content.items():
        if key in operator.model_fields:
            options[key] = value
        else:
            _check_option_is_unset(key, value)
    return operator.model_validate(options)


def _check_option_is_unset(key: str, value: object) -> None:
    """Allow another operator's `key` at its default value, as specs stored in format 1 have it."""
    owners = [operator for operator in OPERATORS if key in operator.model_fields]
    if value is None or any(value == owner.model_fields[key].default for owner in owners):
        return
    owner_keys = " or ".join(f"`{owner.key}`" for owner in owners)
    raise FieldError(f"applies only to {owner_keys}; remove the value {quote_value(value)}", key)


DerivedSpec = Annotated[SerializeAsAny[OperatorSpec], BeforeValidator(_parse_operator_spec)]
