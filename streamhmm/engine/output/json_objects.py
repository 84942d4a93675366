"""Fast construction of JSON objects whose keys are known in advance, such as the state names."""

from collections.abc import Callable, Sequence

import msgspec

ObjectFactory = Callable[..., object]
"""Takes one value per key, and returns an object that msgspec encodes as a JSON object."""


def create_object_factory(keys: Sequence[str]) -> ObjectFactory:
    """Use a Struct where possible, because it is built and encoded faster than a dict."""
    if any('"' in key or "\\" in key for key in keys):  # msgspec rejects these as field names
        return lambda *values: dict(zip(keys, values, strict=True))
    keys_by_field = {f"key{index}": key for index, key in enumerate(keys)}
    return msgspec.defstruct("JsonObject", list(keys_by_field), rename=keys_by_field, gc=False)
