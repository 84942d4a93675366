"""Finds redeliveries by content alone, for brokers that give a resent message a new packet id.

The redeliveries are a suffix of the committed messages and a prefix of the resent ones. A sensor
that repeats itself produces such an overlap too, so an overlap counts only if the committed
messages show that it is unlikely to be a coincidence. Every list holds content checksums.
"""

from collections import Counter

# An overlap this much longer than twice the longest repetition is not a coincidence.
_MIN_EXTRA_LENGTH = 8
_MAX_COINCIDENCE_PROBABILITY = 1e-3


def find_longest_overlap(committed: list[int], resent: list[int]) -> int:
    """Return the length of the longest suffix of `committed` that is a prefix of `resent`."""
    separator = [-1]
    return _compute_border_lengths(resent + separator + committed)[-1]


def is_distinctive(committed: list[int], length: int) -> bool:
    """Return whether new messages are unlikely to repeat the last `length` committed ones."""
    if length < len(committed) and committed[-1 - length] == committed[-1]:
        return False  # a publisher with a period of `length` messages would repeat them
    if _compute_border_lengths(committed[-length:])[-1]:
        return False  # a shorter overlap matches too
    if are_payloads_distinct(committed, committed[-length:]):
        return True
    longest_repetition = max(_compute_border_lengths(committed[::-1]))
    return length >= 2 * longest_repetition + _MIN_EXTRA_LENGTH


def are_payloads_distinct(committed: list[int], contents: list[int]) -> bool:
    """Return whether publishers are unlikely to repeat all of `contents` that occurred once."""
    occurrence_counts = Counter(committed)
    repeated_count = sum(count > 1 for count in occurrence_counts.values())
    unique_count = sum(occurrence_counts[content] == 1 for content in contents)
    repeat_probability = repeated_count / len(occurrence_counts)
    return repeat_probability**unique_count <= _MAX_COINCIDENCE_PROBABILITY


def _compute_border_lengths(values: list[int]) -> list[int]:
    """For each prefix, return the length of its longest proper prefix that is also its suffix."""
    border_lengths = [0] * len(values)
    length = 0
    for index in range(1, len(values)):
        while length and values[index] != values[length]:
            length = border_lengths[length - 1]
        if values[index] == values[length]:
            length += 1
        border_lengths[index] = length
    return border_lengths
