"""Allocates each stream of a pipeline a slot: its row index in the per-stream arrays."""

import heapq
import math
from collections.abc import Callable

import numpy as np

from streamhmm.common.arrays import ArraysByName, IntArray
from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.common.limits import MAX_NAME_LENGTH

SLOTS_PER_BLOCK = 256
"""A snapshot writes only the blocks that have changed."""
_FREE_SLOT_NAME = ""

StreamPredicate = Callable[[str], bool]
"""Whether this engine owns a stream name, when streams are partitioned between engines."""


def owns_all_streams(_: str) -> bool:
    return True


def compute_slot_bytes(arrays: ArraysByName) -> int:
    return sum(math.prod(array.shape[1:]) * array.itemsize for array in arrays.values())


class StreamTable:
    """Maps stream names to slots, and tracks which blocks changed since the last snapshot."""

    def __init__(self, capacity: int, max_streams: int, names: list[str]) -> None:
        self.slot_arrays: ArraysByName = {}
        """Every array with one row per slot. A row of zeros is the initial state of a stream."""
        self.max_streams = max_streams
        self.owns_stream: StreamPredicate = owns_all_streams
        self.dirty_blocks = np.zeros(capacity // SLOTS_PER_BLOCK + 1, bool)
        self.set_names(names)

    def set_names(self, names: list[str]) -> None:
        """Set the stream name of each slot. An empty name marks a free slot."""
        self.names = list(names)
        self.slots = {name: slot for slot, name in enumerate(names) if name != _FREE_SLOT_NAME}
        # A min-heap, so that the lowest free slot is reused first.
        self._free_slots = [slot for slot, name in enumerate(names) if name == _FREE_SLOT_NAME]

    def __len__(self) -> int:
        return len(self.slots)

    def add_stream(self, name: str, is_configured: bool = False) -> int:
        """Allocate a slot. A stream listed in the configuration may exceed `max_streams`."""
        if not 0 < len(name) <= MAX_NAME_LENGTH:
            raise MessageRejectedError(
                RejectReason.BAD_STREAM_NAME,
                f"a stream name must have 1 to {MAX_NAME_LENGTH} characters, got {len(name)}",
            )
        if len(self.slots) >= self.max_streams and not is_configured:
            raise MessageRejectedError(
                RejectReason.STREAM_LIMIT,
                f"the pipeline has reached its limit of {self.max_streams:,} streams; "
                "increase `max_streams` or `max_memory`, or set `forget_after`",
            )
        if self._free_slots:
            slot = heapq.heappop(self._free_slots)
            self.names[slot] = name
        else:
            slot = len(self.names)
            self.names.append(name)
        self.slots[name] = slot
        return slot

    def remove_streams(self, slots: IntArray) -> None:
        for array in self.slot_arrays.values():
            array[slots] = 0
        for slot in slots.tolist():
            del self.slots[self.names[slot]]
            self.names[slot] = _FREE_SLOT_NAME
            heapq.heappush(self._free_slots, slot)
        self.mark_dirty(slots)

    def get_names(self, slots: IntArray) -> list[str]:
        return list(map(self.names.__getitem__, slots.tolist()))

    def get_used_slots(self) -> IntArray:
        """Return the slots that are not free, in ascending order."""
        return np.delete(np.arange(len(self.names)), self._free_slots)

    def mark_dirty(self, slots: IntArray) -> None:
        self.dirty_blocks[slots // SLOTS_PER_BLOCK] = True

    def mark_all_dirty(self) -> None:
        self.mark_dirty(np.arange(len(self.names)))

    def pop_dirty_blocks(self) -> list[int]:
        """Return the indices of the dirty blocks, and mark them clean."""
        block_indices: list[int] = np.flatnonzero(self.dirty_blocks).tolist()
        self.dirty_blocks[:] = False
        return block_indices
