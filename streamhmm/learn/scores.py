"""The scores of an evaluation. Their field names are the keys of `evaluate --json`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CalibrationBin:
    """The steps whose most probable state had a probability from `low` up to `high`."""

    low: float
    high: float
    steps: int
    claimed: float
    """The mean predicted probability."""
    right: float
    """The observed accuracy."""


@dataclass(frozen=True)
class DetectionScore:
    """How a threshold on one state's probability detects the episodes labelled with that state."""

    state: str
    threshold: float | None
    visits: int
    """The number of episodes."""
    detected: int
    median_delay_steps: float | None
    median_delay_seconds: float | None
    false_alarms: int
    false_alarms_per_day: float | None


@dataclass(frozen=True)
class MethodScores:
    """The scores of one inference method."""

    accuracy: float
    brier: float
    confusion: list[list[int]]
    """A row per label, and a column per most probable state."""
    reliability: list[CalibrationBin]
    detection: list[DetectionScore]


@dataclass(frozen=True)
class EvaluationScores:
    states: list[str]
    steps: int
    """The number of labelled steps."""
    days: float | None
    """The duration of the labelled steps."""
    base_rate_brier: float
    filtered: MethodScores
    smoothed: MethodScores
    viterbi: MethodScores

    @property
    def scores_by_method(self) -> dict[str, MethodScores]:
        return {"filtered": self.filtered, "smoothed": self.smoothed, "viterbi": self.viterbi}
