"""Each step's label, from a column of the data or from a table of intervals."""

import difflib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import IntArray
from streamhmm.common.errors import MessageRejectedError, UserError, quote_value
from streamhmm.common.limits import MAX_NAME_LENGTH
from streamhmm.hmm.features import CategoricalFeature
from streamhmm.learn.data.dataset import Dataset
from streamhmm.learn.data.intervals import (
    NO_INTERVAL,
    find_covering_intervals,
    load_intervals,
    resolve_column_name,
)
from streamhmm.learn.data.sequences import UNLABELLED
from streamhmm.learn.data.spellings import deduplicate_spellings, normalize_spelling
from streamhmm.tables import Table

log = logging.getLogger(__name__)

# "none" is not included, because it is a valid state name.
_MISSING_LABELS = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "unknown", "unavailable", "?"}
_MIN_TYPO_SIMILARITY = 0.85


@dataclass(frozen=True)
class LabelSource:
    """A `column` of the data or a table of `intervals`. Unlabelled steps get `otherwise`."""

    column: str | None = None
    intervals: Any = None
    otherwise: str | int | None = None
    timezone: str | None = None
    stream: str | None = None

    def __bool__(self) -> bool:
        return self.column is not None or self.intervals is not None

    def get_data_columns(self) -> list[str]:
        """Return the columns that the data must have for this source."""
        return [self.column] if self.column is not None and self.intervals is None else []


class StateLabels(NamedTuple):
    states: list[str]
    labels: IntArray
    """Each step's index in `states`, or `UNLABELLED`."""


class _RawLabels(NamedTuple):
    """The labels as written in `column_name` of `table`. `codes` (N,) are indices in `texts`."""

    texts: list[str]
    codes: IntArray
    table: Table
    column_name: str

    def make_column_error(self, cause: str) -> UserError:
        return UserError(f"{self.table.origin}: {self.column_name}: {cause}")

    def make_label_error(self, text: str, cause: str) -> UserError:
        cell_texts, cell_codes = self.table.factorize_column(self.column_name)
        if text not in cell_texts:
            return UserError(f"--otherwise: {quote_value(text)} {cause}")
        first_row = int((cell_codes == cell_texts.index(text)).argmax())
        return self.table.make_cell_error(first_row, self.column_name, cause)


def derive_states_from_labels(
    dataset: Dataset, source: LabelSource, max_states: int
) -> StateLabels:
    """Create one state per distinct label, named with its most frequent spelling."""
    raw_labels = _read_labels(dataset, source)
    counts = np.bincount(raw_labels.codes, minlength=len(raw_labels.texts))
    codes_by_frequency = np.argsort(-counts, kind="stable")
    used_texts = [raw_labels.texts[code] for code in codes_by_frequency if counts[code]]
    states = deduplicate_spellings([text for text in used_texts if not _is_missing(text)])
    if not states:
        raise raw_labels.make_column_error("no step has a label")
    if not 2 <= len(states) <= max_states:
        hint = "; name the second state with --otherwise" if len(states) == 1 else ""
        raise raw_labels.make_column_error(
            f"expected 2 to {max_states} distinct labels, got {len(states):,}: "
            f"{quote_value(states)}{hint}"
        )
    index_by_key = {normalize_spelling(state): index for index, state in enumerate(states)}
    keys = map(normalize_spelling, raw_labels.texts)
    labels = np.array([index_by_key.get(key, UNLABELLED) for key in keys])[raw_labels.codes]
    for state, step_count in zip(states, np.bincount(labels[labels != UNLABELLED]), strict=True):
        if not state.isprintable() or len(state) > MAX_NAME_LENGTH:
            cause = f"is not a valid state name: use up to {MAX_NAME_LENGTH} printable characters"
            raise raw_labels.make_label_error(state, cause)
        similar_states = difflib.get_close_matches(
            state, set(states) - {state}, n=1, cutoff=_MIN_TYPO_SIMILARITY
        )
        if step_count == 1 and similar_states:
            cause = f"occurs only once; did you mean {quote_value(similar_states[0])}?"
            raise raw_labels.make_label_error(state, cause)
    return StateLabels(states, labels)


def match_labels_to_states(
    dataset: Dataset, source: LabelSource, states: Sequence[str]
) -> IntArray:
    """Return each step's index in `states`. A label may be that index, if no state is numeric."""
    raw_labels = _read_labels(dataset, source)
    state_feature = CategoricalFeature("label", states)
    accepts_indices = not any(isinstance(normalize_spelling(state), float) for state in states)
    state_indices = np.full(len(raw_labels.texts), UNLABELLED)
    for code, text in enumerate(raw_labels.texts):
        if _is_missing(text) and text not in states:
            continue
        try:
            state_indices[code] = np.nan_to_num(state_feature.encode(text), nan=UNLABELLED)
        except MessageRejectedError:
            key = normalize_spelling(text)
            if not accepts_indices or key not in range(len(states)):
                cause = f"is not a state of the model: {quote_value(list(states))}"
                raise raw_labels.make_label_error(text, cause) from None
            state_indices[code] = int(key)
            log.info("interpreting label %s as state %s", text, quote_value(states[int(key)]))
    labels = state_indices[raw_labels.codes]
    if (labels == UNLABELLED).all():
        raise raw_labels.make_column_error("no step has a label")
    return labels


def _is_missing(text: str) -> bool:
    return text.casefold() in _MISSING_LABELS


def _read_labels(dataset: Dataset, source: LabelSource) -> _RawLabels:
    if source.intervals is None:
        table = dataset.table
        column_name = str(source.column)
        texts, codes = table.factorize_column(column_name)
    else:
        table = load_intervals(source.intervals, dataset)
        column_name = source.column or resolve_column_name(table, "label")
        texts, interval_codes = table.factorize_column(column_name)
        covering = find_covering_intervals(
            dataset,
            table,
            interval_codes,
            stream_column=source.stream or "stream",
            timezone=source.timezone,
        )
        codes = np.where(covering == NO_INTERVAL, len(texts), interval_codes[covering])
    texts = [*texts, ""]  # the label of steps outside every interval
    if source.otherwise is not None:
        texts = [str(source.otherwise) if _is_missing(text) else text for text in texts]
    return _RawLabels(texts, codes, table, column_name)
