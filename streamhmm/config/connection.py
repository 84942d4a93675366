"""Settings common to the `broker` and `cluster` sections: credentials and certificates."""

import os
from pathlib import Path
from typing import Annotated, ClassVar, NamedTuple, Self
from urllib.parse import SplitResult

from pydantic import AfterValidator, SecretStr, ValidationInfo, model_validator

from streamhmm.common.errors import FieldError
from streamhmm.common.schema import ConfigModel, Name


def _resolve_relative_path(path: Path, info: ValidationInfo) -> Path:
    config_directory: Path = (info.context or {}).get("config_directory", Path())
    return config_directory / os.path.expanduser(path)  # noqa: PTH111, as Path.expanduser can raise


RelativePath = Annotated[Path, AfterValidator(_resolve_relative_path)]
"""A path that is relative to the directory of the configuration file."""


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_valid_authority(url: SplitResult) -> bool:
    """Return whether `url` has a host and a nonzero port. Raises ValueError if one is malformed."""
    return url.port != 0 and bool((url.hostname or "").encode("idna"))


class Credentials(NamedTuple):
    username: str | None
    password: str | None


class ConnectionConfig(ConfigModel):
    # These describe the subclass's section in error messages.
    section_name: ClassVar[str]
    url_key: ClassVar[str]
    tls_schemes: ClassVar[str]

    username: Name | None = None
    password: SecretStr | None = None
    password_file: RelativePath | None = None
    ca_file: RelativePath | None = None
    cert_file: RelativePath | None = None
    key_file: RelativePath | None = None

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        if self.password and self.password_file:
            raise FieldError("set `password` or `password_file`, not both", "password_file")
        if (self.password or self.password_file) and not self.get_credentials().username:
            raise FieldError("is required with a password", "username")
        if self.key_file and not self.cert_file:
            raise FieldError("is required with `key_file`", "cert_file")
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise FieldError(f"certificates need {self.tls_schemes}", self.url_key)
        return self

    @property
    def uses_tls(self) -> bool:
        raise NotImplementedError

    def get_credentials(self) -> Credentials:
        """Return the inline credentials. `read_credentials` also reads `password_file`."""
        password = self.password.get_secret_value() if self.password else None
        return Credentials(self.username, password)
