"""The keys of a pipeline that determine its steps and their feature values, without the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field, TypeAdapter, ValidationInfo, field_validator

from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError, ReferencedFileError, UserError
from streamhmm.common.limits import MAX_FEATURES, MAX_INPUTS, MAX_STREAMS
from streamhmm.common.schema import ConfigModel, Name
from streamhmm.engine.spec.derived import DerivedSpec
from streamhmm.engine.spec.feature_graph import FeatureGraph
from streamhmm.engine.spec.validation import check_input_signals, check_stream_calibrations
from streamhmm.hmm.features import Feature
from streamhmm.hmm.output_spec import StepPeriod
from streamhmm.inputs.field_binding import SignalGroups
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.stream_spec import StreamSpec

_DURATION_ADAPTER: TypeAdapter[float] = TypeAdapter(Duration)


def resolve_existing_file(file_name: str, info: ValidationInfo) -> Path:
    """Resolve `file_name` against the directory of the configuration file."""
    path: Path = (info.context or {}).get("config_directory", Path()) / file_name
    if not path.is_file():
        raise ValueError(f"the file {path} does not exist")
    return path


class SchedulerSpec(ConfigModel):
    """The base class of pipeline specs. A subclass supplies the features."""

    every: StepPeriod | None = None
    inputs: list[InputSpec] = Field(min_length=1, max_length=MAX_INPUTS)
    derived: dict[Name, DerivedSpec] = Field(default={}, max_length=MAX_FEATURES)
    streams: dict[Name, StreamSpec] = {}
    clock: Literal["arrival", "device"] = "arrival"
    stale_after: float | Literal["auto"] | None = "auto"
    forget_after: Duration | None = None
    max_streams: int = Field(default=100_000, ge=1, le=MAX_STREAMS)
    max_memory: ByteSize = ByteSize(2**30)

    @classmethod
    def _get_feature_names(cls, info: ValidationInfo) -> list[str]:
        """Return the names of the features while `streams` is being validated."""
        raise NotImplementedError

    @field_validator("stale_after", mode="before")
    @classmethod
    def _parse_stale_after(cls, setting: object) -> object:
        """Validate a duration here, or each member of the union would report its own error."""
        if setting in ("auto", "never", None):
            return None if setting == "never" else setting
        return _DURATION_ADAPTER.validate_python(setting)

    @field_validator("forget_after", mode="before")
    @classmethod
    def _parse_never(cls, duration: object) -> object:
        return None if duration == "never" else duration

    @field_validator("streams", mode="before")
    @classmethod
    def _load_streams(cls, streams: object, info: ValidationInfo) -> object:
        """Accept a list of names, or the path of a stream list file, in place of the mapping."""
        if isinstance(streams, list):
            return {str(name): None for name in streams}
        if not isinstance(streams, str):
            return streams
        # This imports pyarrow, which is slow to load.
        from streamhmm.tables.stream_list import read_stream_list

        path = resolve_existing_file(streams, info)
        signal_names = cls._get_feature_names(info)
        for derived_spec in info.data.get("derived", {}).values():
            signal_names += derived_spec.operands
        try:
            return read_stream_list(path, signal_names)
        except UserError as error:
            raise ReferencedFileError(str(error)) from None

    @property
    def fixed_stale_after(self) -> float | None:
        """`stale_after` in seconds, or None if it is `auto` or `never`."""
        return None if self.stale_after == "auto" else self.stale_after

    @property
    def uses_arrival_ticks(self) -> bool:
        """Whether the engine's clock drives the ticks."""
        return bool(self.every) and self.clock == "arrival"

    def build_feature_graph(self, features: Sequence[Feature]) -> FeatureGraph:
        return FeatureGraph(features, self.derived, has_ticks=bool(self.every))

    def _check_signals(self, features: Sequence[Feature], groups: SignalGroups) -> None:
        signals = self.build_feature_graph(features).signals
        check_input_signals(self.inputs, signals, groups)
        check_stream_calibrations(self.streams, signals)

    def _check_clock(self, allows_irregular_steps: bool) -> None:
        if self.clock == "device" and not self.every:
            raise FieldError("`clock: device` requires `every`", "clock")
        for input_index, input_spec in enumerate(self.inputs):
            if self.clock == "device" and not input_spec.has_device_time:
                message = "requires `time` or `sample_rate`, as the pipeline has `clock: device`"
                raise FieldError(message, "inputs", input_index)
            if input_spec.immediate and not (self.uses_arrival_ticks and allows_irregular_steps):
                message = "requires `every`, `clock: arrival`, and a model with `rates` or `dwell`"
                raise FieldError(message, "inputs", input_index, "immediate")
