"""The output of `Engine.process`: publications, diagnostics and steps."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import RejectReason
from streamhmm.hmm.batch_result import BatchResult
from streamhmm.hmm.features import Feature, Symbol


class Publication(msgspec.Struct, gc=False):
    """An MQTT message to publish. A Struct is cheaper to construct than a NamedTuple."""

    topic: str
    payload: bytes
    retain: bool


class WarningKind(StrEnum):
    """The kinds of diagnostic other than rejections. The values appear in metrics and the API."""

    IMPOSSIBLE = "impossible"
    RETAINED = "retained"
    RETRY = "retry"
    REPEAT = "repeat"
    SEQUENCE_GAP = "sequence_gap"
    SEQUENCE_RESTART = "sequence_restart"
    FORGOTTEN = "forgotten"
    CLOCK_FAULT = "clock_fault"
    LATE_HISTORY = "late_history"
    FILTERED = "filtered"
    OUT_OF_RANGE = "out_of_range"
    REPORTED_MISSING = "reported_missing"
    HISTORICAL = "historical"
    MISSING_BIRTH = "missing_birth"
    REBIRTH_REQUEST = "rebirth_request"


class Diagnostic(NamedTuple):
    """A rejection or a warning."""

    pipeline: str
    kind: RejectReason | WarningKind
    topic: str = ""
    description: str = ""
    """The text to log. If it is empty, the diagnostic is only counted."""
    increment: float = 1
    """The amount to add to the counter of `kind`."""
    is_partial: bool = False
    """Whether a rejection concerns only some values or streams of the message."""


class StepBatch(NamedTuple):
    """N steps of one pipeline, including those whose posterior was not published."""

    pipeline: str
    streams: list[str]
    times: FloatArray
    intervals: FloatArray
    """(N,): the seconds since the stream's previous step."""
    values: FloatArray
    """(D, N): the encoded features, NaN where missing."""
    results: BatchResult
    classifier_evidence: FloatArray | None = None
    """(N, K), if the model has a classifier."""

    def select_rows(self, rows: IntArray) -> "StepBatch":
        """Return a copy of `rows`, without their segments."""
        evidence = self.classifier_evidence
        return StepBatch(
            pipeline=self.pipeline,
            streams=[self.streams[row] for row in rows.tolist()],
            times=self.times[rows],
            intervals=self.intervals[rows],
            values=self.values.take(rows, axis=1),
            results=self.results.select_rows(rows),
            classifier_evidence=None if evidence is None else evidence[rows],
        )


@dataclass
class ProcessResult:
    """Publications are stored as three parallel lists, which avoids an object per posterior."""

    topics: list[str] = field(default_factory=list)
    payloads: list[bytes] = field(default_factory=list)
    retain_flags: list[bool] = field(default_factory=list)
    commands: list[Publication] = field(default_factory=list)
    """For devices. Unlike results, they are sent at most once, and only by a live engine."""
    reading_counts: Counter[str] = field(default_factory=Counter)
    """By pipeline name."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    step_batches: list[StepBatch] = field(default_factory=list)

    @property
    def step_count(self) -> int:
        return sum(len(batch.streams) for batch in self.step_batches)

    def add_publications(self, publications: list[Publication]) -> None:
        for publication in publications:
            self.topics.append(publication.topic)
            self.payloads.append(publication.payload)
            self.retain_flags.append(publication.retain)

    def reorder_publications(self, start: int, permutation: IntArray) -> None:
        """Permute the publications from index `start` on. `permutation` is relative to `start`."""
        indices = (permutation + start).tolist()
        columns: list[list[Any]] = [self.topics, self.payloads, self.retain_flags]
        for column in columns:
            column[start:] = list(map(column.__getitem__, indices))

    def pop_all(self) -> "ProcessResult":
        """Move the content to a new result, and return that."""
        content = replace(self)
        vars(self).update(vars(ProcessResult()))
        return content

    def clear(self) -> None:
        for collection in vars(self).values():
            collection.clear()


def decode_features(
    features: Sequence[Feature], values: FloatArray
) -> list[dict[str, Symbol | None]]:
    """Convert encoded `values` (D, N) to one dict per step, with None for a missing value."""
    columns = [_decode_feature(feature, row) for feature, row in zip(features, values, strict=True)]
    names = [feature.name for feature in features]
    return [dict(zip(names, step, strict=True)) for step in zip(*columns, strict=True)]


def _decode_feature(feature: Feature, encoded_values: FloatArray) -> list[Symbol | None]:
    entries = feature.to_array(np.nan_to_num(encoded_values)).tolist()
    return [
        None if math.isnan(encoded_value) else feature.decode(entry)
        for encoded_value, entry in zip(encoded_values.tolist(), entries, strict=True)
    ]
