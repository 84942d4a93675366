"""The `home_assistant` section of the configuration."""

from typing import Annotated

from pydantic import AfterValidator

from streamhmm.common.errors import quote_value
from streamhmm.common.schema import ConfigModel, Name


def _validate_topic_prefix(prefix: str) -> str:
    if "+" in prefix or "#" in prefix or prefix.startswith("$") or prefix.endswith("/"):
        raise ValueError(
            "a topic prefix must not contain + or #, start with $ or end with /, "
            f"got {quote_value(prefix)}"
        )
    return prefix


TopicPrefix = Annotated[Name, AfterValidator(_validate_topic_prefix)]


class HomeAssistantConfig(ConfigModel):
    prefix: TopicPrefix = "homeassistant"

    @property
    def birth_topic(self) -> str:
        return f"{self.prefix}/status"

    def is_discovery_topic(self, topic: str) -> bool:
        return topic.startswith(f"{self.prefix}/device/streamhmm_")
