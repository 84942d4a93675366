"""The engine: creates the configured pipelines, and migrates their streams on a reload.

The message loop and the clock are in `base_engine`.
"""

import math

from streamhmm.engine.base_engine import BaseEngine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.sparkplug_host import list_read_metrics
from streamhmm.engine.spec.pipeline import EngineSpec, OutputConfig, PipelineSpec
from streamhmm.engine.stream_table import StreamPredicate, owns_all_streams


class Engine(BaseEngine[Pipeline]):
    """Deterministic: the output depends only on the state and on the arguments of each call."""

    def __init__(
        self, spec: EngineSpec | None = None, owns_stream: StreamPredicate = owns_all_streams
    ) -> None:
        super().__init__()
        self.spec: EngineSpec | None = None
        self.inactive_pipelines: dict[str, Pipeline] = {}
        """Pipelines removed from the configuration. They keep their streams but get no input."""
        self._owns_stream = owns_stream
        if spec:
            self.configure(spec)

    def configure(self, spec: EngineSpec) -> ProcessResult:
        """Apply `spec`. A pipeline keeps its streams across configurations if it keeps its name.

        The result clears the retained messages that `spec` no longer updates.
        """
        old_pipelines = self.inactive_pipelines | self.pipelines
        output_config = spec.output_config
        pipelines = {
            name: self._configure_pipeline(
                name, pipeline_spec, output_config, old_pipelines.get(name)
            )
            for name, pipeline_spec in spec.pipelines.items()
        }
        # The time for which a pipeline is inactive counts as its downtime.
        for name, pipeline in self.pipelines.items():
            if name not in pipelines:
                pipeline.scheduler.resume_input(self.clock, 0, connected=True)
        for name, pipeline in pipelines.items():
            if name not in self.pipelines:
                inactive_since = pipeline.scheduler.persistent_state.listening_since
                downtime = self.clock - inactive_since if math.isfinite(inactive_since) else 0
                pipeline.scheduler.resume_input(self.clock, max(downtime, 0), connected=True)
                if name in old_pipelines:
                    pipeline.is_withdrawn = False
                    pipeline.scheduler.schedule_announcement(self.clock)
        self.inactive_pipelines = {
            name: pipeline for name, pipeline in old_pipelines.items() if name not in pipelines
        }
        if list_read_metrics(pipelines) - list_read_metrics(self.pipelines):
            self.sparkplug_host.schedule_rebirths(self.clock)
        self.set_pipelines(spec, pipelines)

        result = ProcessResult()
        for name, old in old_pipelines.items():
            if name in pipelines and old.output_config.prefix != spec.prefix:
                old.delete_retained_messages(result)
            elif name not in pipelines and not old.is_withdrawn:
                old.withdraw(result)
        return result

    def _configure_pipeline(
        self, name: str, spec: PipelineSpec, output_config: OutputConfig, old: Pipeline | None
    ) -> Pipeline:
        """Return `old` if its configuration is unchanged, or else a pipeline with its streams."""
        if old and old.spec == spec and old.output_config == output_config:
            return old
        pipeline = Pipeline(name, spec, output_config, old.stream_table.names if old else [])
        pipeline.stream_table.owns_stream = self._owns_stream
        if old:
            pipeline.migrate_from(old, self.clock)
        pipeline.register_configured_streams(self.clock)
        return pipeline

    def set_pipelines(self, spec: EngineSpec | None, pipelines: dict[str, Pipeline]) -> None:
        """Activate `pipelines` without migrating them, as when restoring a snapshot."""
        self.spec = spec
        birth_topic = spec.home_assistant.birth_topic if spec and spec.home_assistant else None
        self.activate_pipelines(pipelines, birth_topic)

    def drop_pipeline(self, name: str) -> ProcessResult:
        """Delete a pipeline and its streams. It gets no input until it is configured again."""
        result = ProcessResult()
        if dropped := self.inactive_pipelines.pop(name, None) or self.pipelines.get(name):
            dropped.delete_retained_messages(result)
        if not self.spec or name not in self.pipelines:
            return result
        del self.pipelines[name]
        pipeline_specs = {pipeline.name: pipeline.spec for pipeline in self.pipelines.values()}
        spec = (
            self.spec.model_copy(update={"pipelines": pipeline_specs}) if pipeline_specs else None
        )
        self.set_pipelines(spec, self.pipelines)
        return result

    def warm_up(self) -> None:
        """Load or compile the kernels. The engine must be discarded afterwards."""
        for pipeline in self.pipelines.values():
            pipeline.warm_up()

    def mark_all_dirty(self) -> None:
        """Make the next snapshot include every stream, not only those that have changed."""
        for pipeline in (self.inactive_pipelines | self.pipelines).values():
            pipeline.stream_table.mark_all_dirty()
