"""The schema of one entry of a pipeline's `inputs`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from streamhmm.common.durations import Duration
from streamhmm.common.errors import FieldError, quote_value
from streamhmm.common.schema import ConfigModel, Name, require_distinct
from streamhmm.common.timezones import load_zone
from streamhmm.inputs.decoders import DECODERS, DEFAULT_FORMAT
from streamhmm.inputs.decoders.base import PayloadDecoder
from streamhmm.inputs.json_path import has_element_selector, parse_path
from streamhmm.inputs.presets import expand_preset
from streamhmm.inputs.sparkplug.topics import SPARKPLUG_FORMAT, build_node_filter, validate_filter
from streamhmm.inputs.topics import TopicTemplate

_SPARKPLUG_KEYS = {
    "topic",
    "format",
    "exclude",
    "stream",
    "fields",
    "time",
    "max_age",
    "report_by_exception",
    "event",
    "immediate",
}


def _validate_path(text: str) -> str:
    parse_path(text)
    return text


def _validate_topic_template(text: str) -> str:
    TopicTemplate(text)
    return text


def _validate_zone_name(name: str) -> str:
    load_zone(name)
    return name


def _validate_scalar(value: object) -> object:
    if not isinstance(value, bool | int | float | str):
        raise ValueError(f"{quote_value(value)} is not a number, a string or a boolean")
    return value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


OneOrMore = BeforeValidator(_wrap_in_list)
PathText = Annotated[Name, AfterValidator(_validate_path)]
TopicTemplateText = Annotated[str, AfterValidator(_validate_topic_template)]
ZoneName = Annotated[str, AfterValidator(_validate_zone_name)]
Scalar = Annotated[bool | int | float | str, BeforeValidator(_validate_scalar)]


class QualitySpec(ConfigModel):
    """The path of a field's status, and its values that mean good. None also matches no status."""

    path: PathText
    good: Annotated[list[Scalar | None], OneOrMore, Field(min_length=1)]

    @model_validator(mode="after")
    def _validate_distinct_values(self) -> Self:
        require_distinct(self.good, "good")
        return self


class FieldSpec(ConfigModel):
    """The path of a signal in the payload, and the conversion of its values."""

    path: PathText | None = None
    missing: Annotated[list[Scalar], OneOrMore] = []
    quality: QualitySpec | None = None
    bit: int | None = Field(default=None, ge=0, le=63)
    map: dict[Name, Scalar | None] = {}
    scale: float = 1
    offset: float = 0
    min: float | None = None
    max: float | None = None
    event: bool = False
    otherwise: Scalar | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_path_shorthand(cls, content: object) -> object:
        return {"path": content} if isinstance(content, str | int) else content

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise FieldError(f"{self.min:g} is greater than `max`, which is {self.max:g}", "min")
        return self

    @property
    def has_arithmetic(self) -> bool:
        """Whether values are scaled, offset or checked against a range."""
        return self.scale != 1 or self.offset != 0 or self.min is not None or self.max is not None


class InputSpec(ConfigModel):
    """A topic, and how to read its payloads."""

    # The only extra keys that pass validation are the options of the input's format.
    model_config = ConfigDict(extra="allow")

    topic: TopicTemplateText
    format: str = DEFAULT_FORMAT
    exclude: Annotated[list[TopicTemplateText], OneOrMore] = []
    where: dict[PathText, Annotated[list[Scalar], OneOrMore, Field(min_length=1)]] = {}
    stream: Name | None = None
    stream_from: Annotated[list[PathText], OneOrMore] = []
    streams_by_key: PathText | None = None
    within: PathText | None = None
    fields: dict[Name, FieldSpec | None] = {}
    value: Name | None = None
    samples: PathText | None = None
    sample_rate: float | None = Field(default=None, ge=1e-6, le=1e6)
    time: PathText | None = None
    zone: ZoneName = "UTC"
    sequence: PathText | None = None
    repeat_window: Duration | None = None
    availability: Annotated[list[TopicTemplateText], OneOrMore] = []
    max_age: Duration | None = None
    report_by_exception: bool = False
    event: bool = False
    immediate: bool = False

    @classmethod
    def get_valid_keys(cls, content: dict[Any, Any]) -> list[str]:
        options_model = _get_decoder_class(content.get("format", DEFAULT_FORMAT)).options_model
        return [*super().get_valid_keys(content), *options_model.get_valid_keys(content)]

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, content: Any) -> Any:
        has_preset = isinstance(content, dict) and "preset" in content
        return expand_preset(content) if has_preset else content

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if self.stream and (self.stream_from or TopicTemplate(self.topic).has_stream_placeholder):
            raise FieldError(
                "{stream} or `stream_from` already names the stream; remove one of them", "stream"
            )
        if self.streams_by_key and (self.stream or self.stream_from):
            raise FieldError(
                "`stream` or `stream_from` already names the stream; remove one of them",
                "streams_by_key",
            )
        if self.sample_rate and not self.samples:
            raise FieldError("needs `samples`, the path of the list of samples", "sample_rate")
        if self.value:
            if set(self.fields) - {self.value} or self.has_field_paths:
                raise FieldError(
                    f"`fields` may contain only {quote_value(self.value)}, without a path", "value"
                )
            if self.has_quality:
                raise FieldError("a bare payload has no `quality`; use a `path` instead", "value")
            for key in "where", "stream_from", "within", "time", "sequence":
                if getattr(self, key) and not (self.samples or self.streams_by_key):
                    raise FieldError(
                        f"a bare payload has no `{key}`; remove `value` or `{key}`", "value"
                    )
        return self

    @model_validator(mode="after")
    def _validate_format_options(self) -> Self:
        self.create_decoder()
        return self

    @model_validator(mode="after")
    def _validate_sparkplug_keys(self) -> Self:
        if not self.is_sparkplug:
            return self
        validate_filter(self.topic)
        for key, field in type(self).model_fields.items():
            if key not in _SPARKPLUG_KEYS and getattr(self, key) != field.default:
                raise FieldError("does not apply to Sparkplug; remove it", key)
        if self.has_quality:
            raise FieldError("need no `quality`, which Sparkplug has built in; remove it", "fields")
        if self.time not in (None, "timestamp"):
            raise FieldError("must be `timestamp` for Sparkplug, or be omitted", "time")
        return self

    def create_decoder(self) -> PayloadDecoder:
        decoder_class = _get_decoder_class(self.format)
        return decoder_class(decoder_class.options_model.model_validate(self.model_extra))

    @property
    def is_sparkplug(self) -> bool:
        return self.format == SPARKPLUG_FORMAT

    @property
    def subscribed_topic(self) -> str:
        """The template of the topics that the input needs, apart from `availability`."""
        return build_node_filter(self.topic) if self.is_sparkplug else self.topic

    @property
    def reports_availability(self) -> bool:
        return bool(self.availability) or self.is_sparkplug

    @property
    def named_signals(self) -> list[str]:
        """The signals that `value` or `fields` names explicitly."""
        if self.value:
            return [self.value]
        return [name for name, field in self.fields.items() if field]

    @property
    def has_field_paths(self) -> bool:
        return any(field and field.path for field in self.fields.values())

    @property
    def has_quality(self) -> bool:
        return any(field and field.quality for field in self.fields.values())

    @property
    def has_stream_in_payload(self) -> bool:
        return bool(self.stream_from or self.streams_by_key)

    @property
    def selects_elements(self) -> bool:
        """Whether a field's path has a `[key=value]` segment."""
        paths = [self.within, *(field.path for field in self.fields.values() if field)]
        return any(has_element_selector(parse_path(path)) for path in paths if path)

    @property
    def has_device_time(self) -> bool:
        return bool(self.time or self.sample_rate)


def _get_decoder_class(format_name: object) -> type[PayloadDecoder]:
    if not isinstance(format_name, str) or format_name not in DECODERS:
        raise FieldError(
            f"{quote_value(format_name)} is not one of {', '.join(DECODERS)}", "format"
        )
    return DECODERS[format_name]
