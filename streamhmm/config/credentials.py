"""Passwords and certificates. Each connection reads the files again, so renewals take effect."""

import ssl
from pathlib import Path
from typing import NamedTuple

from streamhmm.common.errors import UserError
from streamhmm.config.connection import ConnectionConfig


class EncodedCredentials(NamedTuple):
    username: str | None
    password: bytes | None


def read_credentials(config: ConnectionConfig) -> EncodedCredentials:
    credentials = config.get_credentials()
    password = None
    if config.password_file:
        try:
            password = config.password_file.read_bytes().rstrip(b"\r\n")
        except OSError as error:
            raise _build_file_error(config, "password_file", config.password_file, error) from None
    elif credentials.password:
        password = credentials.password.encode(errors="surrogateescape")
    return EncodedCredentials(credentials.username, password)


def create_tls_context(config: ConnectionConfig) -> ssl.SSLContext | None:
    """Return None if the connection does not use TLS."""
    if not config.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
    except OSError as error:
        raise _build_file_error(config, "ca_file", config.ca_file, error) from None
    if config.ca_file:
        # From Python 3.13 this is a default, and rejects a private CA without a key usage.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if config.cert_file:
        try:
            # Without `password`, OpenSSL would prompt for one on the terminal.
            context.load_cert_chain(config.cert_file, config.key_file, password="")
        except OSError as error:
            key = "cert_file and its unencrypted key"
            raise _build_file_error(config, key, config.cert_file, error) from None
    return context


def _build_file_error(
    config: ConnectionConfig, key: str, path: Path | None, error: OSError
) -> UserError:
    return UserError(f"{config.section_name}.{key}: cannot use {path}: {error.strerror}")
