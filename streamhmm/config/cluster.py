"""The `cluster` section of the configuration. `streamhmm run` only validates it."""

from itertools import combinations, product
from typing import Annotated, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import ByteSize, Field, field_validator, model_validator

from streamhmm.common.errors import FieldError
from streamhmm.common.schema import Name
from streamhmm.config.connection import Address, ConnectionConfig, is_valid_authority
from streamhmm.inputs.spec import OneOrMore, TopicTemplateText
from streamhmm.inputs.topics import (
    TopicTemplate,
    filters_overlap,
    intersect_filters,
)

_DEFAULT_PORTS = {"rabbitmq-stream": 5552, "rabbitmq-stream+tls": 5551}
_DEFAULT_INGEST_NAME = "main"

_Identifier = Annotated[Name, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
_RetentionSize = Annotated[ByteSize, Field(ge=2**20)]
_TopicList = Annotated[list[TopicTemplateText], OneOrMore, Field(min_length=1)]


def _is_valid_node_url(url: SplitResult) -> bool:
    """Raises ValueError if the port or the host name cannot be parsed."""
    return (
        url.scheme in _DEFAULT_PORTS
        and is_valid_authority(url)
        and "@" not in url.netloc
        and not url.path.strip("/")
    )


class ClusterConfig(ConnectionConfig):
    section_name = "cluster"
    url_key = "nodes"
    tls_schemes = "rabbitmq-stream+tls://"

    nodes: list[str] = Field(default=["rabbitmq-stream://127.0.0.1:5552"], min_length=1)
    vhost: Name = "/"
    name: _Identifier = "streamhmm"
    partitions: int = Field(default=12, ge=1, le=1024)
    replicas: int = Field(default=3, ge=1, le=9)
    log_retention: _RetentionSize = ByteSize(2 * 2**30)
    snapshot_retention: _RetentionSize = ByteSize(2**30)
    ingests: dict[
        _Identifier, Annotated[list[TopicTemplateText], OneOrMore, Field(min_length=1)]
    ] = {}

    @field_validator("nodes", mode="before")
    @classmethod
    def _split_node_list(cls, nodes: object) -> object:
        return nodes.replace(",", " ").split() if isinstance(nodes, str) else nodes

    @field_validator("nodes")
    @classmethod
    def _validate_node_urls(cls, nodes: list[str]) -> list[str]:
        try:
            urls = [urlsplit(node) for node in nodes]
            schemes = {url.scheme for url in urls}
            if len(schemes) == 1 and all(_is_valid_node_url(url) for url in urls):
                return nodes
        except ValueError:
            pass  # the parser's message can contain a password
        raise ValueError(
            "expected rabbitmq-stream://host[:port] or rabbitmq-stream+tls://host[:port], with the "
            "same scheme for every node; set `username`, `password` and `vhost` as separate keys"
        )

    @model_validator(mode="after")
    def _validate_disjoint_ingests(self) -> Self:
        for first_name, second_name in combinations(self.ingests, 2):
            filter_pairs = product(self._get_filters(first_name), self._get_filters(second_name))
            for first_filter, second_filter in filter_pairs:
                if filters_overlap(first_filter, second_filter):
                    raise FieldError(
                        f"{second_filter} overlaps {first_filter} of ingest {first_name}, "
                        "so readings would count twice",
                        "ingests",
                        second_name,
                    )
        return self

    @property
    def uses_tls(self) -> bool:
        return urlsplit(self.nodes[0]).scheme.endswith("+tls")

    @property
    def addresses(self) -> list[Address]:
        urls = [urlsplit(node) for node in self.nodes]
        return [Address(url.hostname or "", url.port or _DEFAULT_PORTS[url.scheme]) for url in urls]

    @property
    def ingest_names(self) -> list[str]:
        return list(self.ingests) or [_DEFAULT_INGEST_NAME]

    def _get_filters(self, ingest_name: str) -> list[str]:
        return [TopicTemplate(template).filter for template in self.ingests[ingest_name]]

    def select_ingest_filters(self, ingest_name: str, filters: list[str]) -> list[str]:
        """Return the intersection of `filters` with the topics of one ingest."""
        if not self.ingests:
            return filters
        return sorted(
            intersect_filters(topic_filter, ingest_filter)
            for topic_filter, ingest_filter in product(filters, self._get_filters(ingest_name))
            if filters_overlap(topic_filter, ingest_filter)
        )
