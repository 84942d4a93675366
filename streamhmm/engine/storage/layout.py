"""The description of a pipeline's per-stream arrays that a snapshot stores with their bytes."""

import ast
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from streamhmm.common.arrays import ArraysByName
from streamhmm.engine.storage.version import FORMAT_VERSION

Columns = dict[str, NDArray[Any]]
"""Views without record fields, by name: `array`, `array.field` or `array.field.subfield`."""


class ArrayLayout(msgspec.Struct, forbid_unknown_fields=True):
    dtype: str
    """Field names, types, byte order and padding, as in the header of a .npy file."""
    shape: tuple[int, ...]
    """Without the slot axis."""


class PipelineLayout(msgspec.Struct, forbid_unknown_fields=True):
    format_version: int
    slots_per_block: int
    arrays: dict[str, ArrayLayout]
    checksum: int = 0
    """Of the other fields. Each block repeats it, so a block of another layout is detected."""


def describe_layout(arrays: ArraysByName, slots_per_block: int) -> PipelineLayout:
    array_layouts = {
        name: ArrayLayout(dtype=repr(dtype_to_descr(array.dtype)), shape=array.shape[1:])
        for name, array in arrays.items()
    }
    layout = PipelineLayout(
        format_version=FORMAT_VERSION, slots_per_block=slots_per_block, arrays=array_layouts
    )
    layout.checksum = crc32(msgspec.msgpack.encode(layout, order="deterministic"))
    return layout


def decode_arrays(
    buffers: dict[str, bytes], slot_count: int, layout: PipelineLayout
) -> ArraysByName:
    """Interpret the `buffers` of a block according to the `layout` that was stored with them."""
    arrays = {}
    for name, array_layout in layout.arrays.items():
        dtype = descr_to_dtype(ast.literal_eval(array_layout.dtype))
        arrays[name] = np.frombuffer(buffers[name], dtype).reshape(slot_count, *array_layout.shape)
    return arrays


def split_columns(arrays: ArraysByName) -> Columns:
    """Replace each record array by a view of each of its fields."""
    columns = {}
    for name, array in arrays.items():
        if array.dtype.names is None:
            columns[name] = array
        else:
            fields = {f"{name}.{field}": array[field] for field in array.dtype.names}
            columns.update(split_columns(fields))
    return columns
