"""The memory into which a snapshot copies a pipeline's slots."""

import mmap
from typing import cast

import numpy as np

from streamhmm.common.arrays import ArraysByName


def _map_memory(byte_count: int) -> memoryview:
    """Allocate an anonymous mapping, because malloc would not return the memory to the system."""
    return memoryview(mmap.mmap(-1, max(byte_count, 1), flags=mmap.MAP_PRIVATE))


class BlockBuffers:
    """A copy of the first `slot_count` rows of `arrays`. Only rows that are copied take memory."""

    def __init__(self, arrays: ArraysByName, slot_count: int) -> None:
        self.arrays = arrays
        self.slot_count = slot_count
        self._row_bytes = {name: array[:1].nbytes for name, array in arrays.items()}
        self._buffers = {
            name: _map_memory(array[:slot_count].nbytes) for name, array in arrays.items()
        }

    def copy_slots(self, slots: slice) -> None:
        for name, buffer in self.get_bytes(slots).items():
            cast(memoryview, buffer)[:] = self.arrays[name][slots].ravel().view(np.uint8).data

    def get_bytes(self, slots: slice) -> dict[str, bytes]:
        """Return a view of `slots` in each buffer."""
        views = {
            name: self._buffers[name][slots.start * row_bytes : slots.stop * row_bytes]
            for name, row_bytes in self._row_bytes.items()
        }
        return cast(dict[str, bytes], views)
