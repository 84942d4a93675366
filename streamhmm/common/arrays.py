"""Array type aliases, and record dtypes that both kernels and numpy read by field name."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]
BackpointerArray = NDArray[np.uint16]

RecordArray = NDArray[Any]
"""A structured array."""
Record = Any
"""One element of a structured array."""

ArraysByName = dict[str, NDArray[Any]]
"""Per-stream arrays by name. Each has one element or row per stream slot."""


def make_record_dtype(**fields: Any) -> np.dtype[Any]:
    """Return an aligned structured dtype with `fields` in the order of the arguments."""
    return np.dtype(list(fields.items()), align=True)
