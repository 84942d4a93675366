"""A forest of decision trees, and its text form in a model file.

The nodes of all T trees are in breadth-first order: first the roots, and then the children of
each split. The children of split number s are therefore nodes T + 2s and T + 2s + 1, so the file
holds no node index that could be out of range.

The text is base64 of zlib of `_HEADER` and the arrays of `Forest`, in order and little-endian.
"""

import base64
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import BoolArray, IntArray

MAX_TREES = 1000
MAX_FOREST_BYTES = 16 * 2**20
"""The limit on the decompressed size."""

_HEADER = struct.Struct("<4sIIII")  # the signature, and the fields of `_Dimensions`
_SIGNATURE = b"SHF1"


class Forest(NamedTuple):
    """T trees with S splits and T + S leaves, for K states and `column_count` columns."""

    column_count: int
    is_split: BoolArray
    """(T + 2S,): whether each node is a split, and not a leaf."""
    columns: NDArray[np.uint16]
    """(S,): the column that each split tests."""
    thresholds: NDArray[np.float32]
    """(S,): a value above the threshold selects the second child."""
    is_missing_above: BoolArray
    """(S,): whether a missing value selects the second child."""
    leaf_votes: NDArray[np.uint8]
    """(T + S, K): proportional to each state's probability in each leaf."""

    @property
    def tree_count(self) -> int:
        return len(self.leaf_votes) - len(self.columns)

    def compute_first_children(self) -> IntArray:
        """Return the node index (S,) of each split's first child."""
        return self.tree_count + 2 * np.arange(len(self.columns))


class _Dimensions(NamedTuple):
    tree_count: int
    split_count: int
    state_count: int
    column_count: int


def encode_forest(forest: Forest) -> str:
    dimensions = _Dimensions(
        tree_count=forest.tree_count,
        split_count=len(forest.columns),
        state_count=forest.leaf_votes.shape[1],
        column_count=forest.column_count,
    )
    arrays = [
        forest.is_split,
        forest.columns.astype("<u2"),
        forest.thresholds.astype("<f4"),
        forest.is_missing_above,
        forest.leaf_votes,
    ]
    content = _HEADER.pack(_SIGNATURE, *dimensions) + b"".join(array.tobytes() for array in arrays)
    return base64.b64encode(zlib.compress(content)).decode()


def decode_forest(text: str) -> Forest:
    """Raise ValueError unless every path of every tree is certain to end in a valid leaf."""
    content = _decompress(text)
    if len(content) < _HEADER.size or not content.startswith(_SIGNATURE):
        raise ValueError("the data does not begin with a forest header")
    _, *counts = _HEADER.unpack_from(content)
    tree_count, split_count, state_count, column_count = _Dimensions(*counts)
    if not 1 <= tree_count <= MAX_TREES:
        raise ValueError(f"it must have 1 to {MAX_TREES:,} trees, but has {tree_count:,}")
    offset = _HEADER.size

    def read_array(dtype: str, length: int) -> NDArray[Any]:
        nonlocal offset
        start = offset
        offset += length * np.dtype(dtype).itemsize
        if offset > len(content):
            raise ValueError("the data is shorter than its header declares")
        return np.frombuffer(content[start:offset], dtype)

    leaf_count = tree_count + split_count
    forest = Forest(
        column_count=column_count,
        is_split=read_array("u1", leaf_count + split_count) > 0,
        columns=read_array("<u2", split_count),
        thresholds=read_array("<f4", split_count),
        is_missing_above=read_array("u1", split_count) > 0,
        leaf_votes=read_array("u1", leaf_count * state_count).reshape(leaf_count, state_count),
    )
    if offset < len(content):
        raise ValueError("the data is longer than its header declares")
    _check_nodes(forest)
    return forest


def _decompress(text: str) -> bytes:
    decompressor = zlib.decompressobj()
    try:
        compressed = base64.b64decode("".join(text.split()), validate=True)
        content = decompressor.decompress(compressed, MAX_FOREST_BYTES + 1)
    except (ValueError, zlib.error):
        raise ValueError("invalid base64 or zlib data") from None
    if len(content) > MAX_FOREST_BYTES:
        raise ValueError(f"the data expands beyond the limit of {MAX_FOREST_BYTES >> 20} MiB")
    if not decompressor.eof:
        raise ValueError("the text is truncated")
    return content


def _check_nodes(forest: Forest) -> None:
    split_nodes = np.flatnonzero(forest.is_split)
    if len(split_nodes) != len(forest.columns):
        raise ValueError("the number of splits differs from the header")
    if (forest.compute_first_children() <= split_nodes).any():
        raise ValueError("a split is not reachable from a root")
    if (forest.columns >= forest.column_count).any():
        raise ValueError(f"a split tests a column beyond the {forest.column_count} declared")
    if np.isnan(forest.thresholds).any():
        raise ValueError("a threshold is NaN")
    if not forest.leaf_votes.any(axis=1).all():
        raise ValueError("a leaf has no vote for any state")
