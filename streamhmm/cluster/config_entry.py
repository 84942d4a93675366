"""Builds the log entry that distributes a configuration to the workers."""

from streamhmm.cluster.entries import ConfigEntry, encode_record
from streamhmm.cluster.rabbitmq.connection import MAX_FRAME_BYTES
from streamhmm.common.errors import UserError
from streamhmm.config.loader import Config
from streamhmm.engine.storage.specs import dump_spec

_FRAME_OVERHEAD_BYTES = 1024


def build_config_entry(config: Config) -> ConfigEntry:
    """Raise UserError if a cluster cannot run `config`."""
    _check_ingest_coverage(config)
    # The workers maintain the shared status topic together.
    spec = config.model_copy(update={"daemon_id": None})
    entry = ConfigEntry(
        spec=dump_spec(spec), pipelines_by_ingest=_group_pipelines_by_ingest(config)
    )
    entry_bytes = len(encode_record(entry))
    if entry_bytes > MAX_FRAME_BYTES - _FRAME_OVERHEAD_BYTES:
        raise UserError(
            f"the configuration with its models is {entry_bytes:,} bytes, and a log entry must be "
            f"under {MAX_FRAME_BYTES >> 20} MiB. Use smaller models, or split the pipelines among "
            "several clusters"
        )
    return entry


def _check_ingest_coverage(config: Config) -> None:
    cluster = config.cluster
    for topic_filter in config.build_subscriptions():
        if not any(
            cluster.select_ingest_filters(ingest_name, [topic_filter])
            for ingest_name in cluster.ingest_names
        ):
            raise UserError(
                f"cluster.ingests: no ingest subscribes to {topic_filter}. "
                "Add a matching topic filter to one of them"
            )


def _group_pipelines_by_ingest(config: Config) -> dict[str, list[str]]:
    """Return, for each ingest, the pipelines that have an input among its topics."""
    # Home Assistant's birth topic carries no readings, so it is not an input here.
    output_config = config.output_config.model_copy(update={"home_assistant": None})
    filters_by_pipeline = {
        pipeline_name: output_config.build_topic_filters(spec.inputs)
        for pipeline_name, spec in config.pipelines.items()
    }
    return {
        ingest_name: [
            pipeline_name
            for pipeline_name, topic_filters in filters_by_pipeline.items()
            if config.cluster.select_ingest_filters(ingest_name, topic_filters)
        ]
        for ingest_name in config.cluster.ingest_names
    }
