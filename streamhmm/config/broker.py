"""The `broker` section of the configuration."""

from typing import Annotated, Literal
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import BeforeValidator, Field, SecretStr, field_validator

from streamhmm.common.durations import Duration
from streamhmm.common.schema import Name
from streamhmm.config.connection import Address, ConnectionConfig, Credentials, is_valid_authority

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class BrokerConfig(ConnectionConfig):
    section_name = "broker"
    url_key = "url"
    tls_schemes = "mqtts:// or wss://"

    url: SecretStr = SecretStr("mqtt://127.0.0.1:1883")
    protocol: Annotated[Literal["auto", "5", "3.1.1"], BeforeValidator(str)] = "auto"
    qos: int = Field(default=1, ge=0, le=1)
    client_id: Name | None = None
    session_expiry: Duration = 7 * 86400
    keepalive: Annotated[Duration, Field(ge=1, le=65535)] = 30

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            # An @ in the path indicates a password with an unescaped slash.
            if (
                parts.scheme in _DEFAULT_PORTS
                and is_valid_authority(parts)
                and "@" not in parts.path
            ):
                return url
        except ValueError:
            pass  # the parser's message can contain a password
        raise ValueError("expected mqtt://, mqtts://, ws:// or wss://, then host[:port]")

    def _split_url(self) -> SplitResult:
        return urlsplit(self.url.get_secret_value())

    @property
    def scheme(self) -> str:
        return self._split_url().scheme

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def uses_websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def address(self) -> Address:
        parts = self._split_url()
        return Address(parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme])

    @property
    def redacted_url(self) -> str:
        """The URL without its credentials, path and query, for logs and error messages."""
        return f"{self.scheme}://{self.address}"

    def get_websocket_url(self) -> str:
        parts = self._split_url()
        return parts._replace(netloc=str(self.address), path=parts.path or "/mqtt").geturl()

    def get_credentials(self) -> Credentials:
        """The `username` and `password` keys take precedence over the credentials in `url`."""
        parts = self._split_url()
        credentials = super().get_credentials()
        return Credentials(
            username=credentials.username or (parts.username and unquote(parts.username)),
            password=credentials.password or (parts.password and unquote(parts.password)),
        )
