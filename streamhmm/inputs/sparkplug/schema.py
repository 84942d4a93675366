"""The protobuf messages of Sparkplug B 3.0, limited to the fields that streamhmm uses.

The descriptor is built at run time, so that it works with any version of the protobuf library.
Text fields are declared as bytes, which have the same encoding and need no validation.
"""

from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

_PACKAGE = "sparkplug"
VALUE_ONEOF = "value"


class DataType(IntEnum):
    UNKNOWN = 0
    INT8 = 1
    INT16 = 2
    INT32 = 3
    INT64 = 4
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12
    TEMPLATE = 19


class _Field(NamedTuple):
    name: str
    number: int
    type_name: str
    is_repeated: bool = False
    is_value: bool = False
    """Whether it is a member of the message's VALUE_ONEOF."""


_FIELDS_BY_MESSAGE = {
    "Payload": [
        _Field("timestamp", 1, "uint64"),
        _Field("metrics", 2, "Metric", is_repeated=True),
        _Field("seq", 3, "uint64"),
    ],
    "Metric": [
        _Field("name", 1, "bytes"),
        _Field("alias", 2, "uint64"),
        _Field("timestamp", 3, "uint64"),
        _Field("datatype", 4, "uint32"),
        _Field("is_historical", 5, "bool"),
        _Field("is_null", 7, "bool"),
        _Field("properties", 9, "PropertySet"),
        _Field("int_value", 10, "uint32", is_value=True),
        _Field("long_value", 11, "uint64", is_value=True),
        _Field("float_value", 12, "float", is_value=True),
        _Field("double_value", 13, "double", is_value=True),
        _Field("boolean_value", 14, "bool", is_value=True),
        _Field("string_value", 15, "bytes", is_value=True),
        _Field("bytes_value", 16, "bytes", is_value=True),
        _Field("dataset_value", 17, "bytes", is_value=True),
        _Field("template_value", 18, "Template", is_value=True),
    ],
    "PropertySet": [
        _Field("keys", 1, "bytes", is_repeated=True),
        _Field("values", 2, "PropertyValue", is_repeated=True),
    ],
    "PropertyValue": [
        _Field("int_value", 3, "uint32", is_value=True),
        _Field("long_value", 4, "uint64", is_value=True),
    ],
    "Template": [
        _Field("metrics", 2, "Metric", is_repeated=True),
        _Field("is_definition", 5, "bool"),
    ],
}


@cache
def build_payload_class() -> Any:
    """Return the message class `Payload`."""
    # Imported here, so that a configuration without Sparkplug does not load the library.
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field_class = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}.proto", package=_PACKAGE)
    for message_name, fields in _FIELDS_BY_MESSAGE.items():
        message = file.message_type.add(name=message_name)
        if any(field.is_value for field in fields):
            message.oneof_decl.add(name=VALUE_ONEOF)
        for field in fields:
            label = field_class.LABEL_REPEATED if field.is_repeated else field_class.LABEL_OPTIONAL
            descriptor = message.field.add(name=field.name, number=field.number, label=label)
            if field.type_name in _FIELDS_BY_MESSAGE:
                descriptor.type = field_class.TYPE_MESSAGE
                descriptor.type_name = f".{_PACKAGE}.{field.type_name}"
            else:
                descriptor.type = field_class.Type.Value(f"TYPE_{field.type_name.upper()}")
            if field.is_value:
                descriptor.oneof_index = 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{_PACKAGE}.Payload"))
