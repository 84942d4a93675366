"""The disk cache of compiled kernels, which replaces numba's.

numba checks only a kernel's own file, although the machine code includes callees and constants from
other modules. Here, a file's name holds a digest of all those sources, and one of the signature and
the platform. There is no index, so concurrent processes cannot corrupt one. A file that is missing,
damaged or unwritable only costs a compilation.
"""

import hashlib
import inspect
import logging
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler import CompileResult

from streamhmm.common.source_digest import compute_source_digest

log = logging.getLogger(__name__)

_SUFFIX = ".kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _warn_not_cached() -> None:
    log.warning(
        "cannot write the compiled kernels to a cache, so every start compiles them. "
        "Set NUMBA_CACHE_DIR to a writable directory with free space"
    )


def _read_verified(path: Path) -> bytes | None:
    """Return the data that `_write_atomically` stored, or None if it is missing or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    return data if hashlib.sha256(data).digest() == content[:_CHECKSUM_BYTES] else None


def _write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_stem(f"{path.stem}.{secrets.token_hex(8)}")
    try:
        temporary_path.write_bytes(hashlib.sha256(data).digest() + data)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class KernelCache(NullCache):  # type: ignore[misc]
    """The cache of one function, with the interface that a numba dispatcher calls."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source_path = Path(inspect.getfile(function))
        # Computed at import, because an upgrade can replace the files under a running process.
        source_digest = compute_source_digest(self._source_path)
        self._file_prefix = f"{self._source_path.stem}.{source_digest}."

    @cached_property
    def cache_path(self) -> Path | None:
        """The writable directory that numba's locators select, or None if there is none."""
        try:
            return Path(CompileResultCacheImpl(self._function).locator.get_cache_path())
        except RuntimeError:
            return None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        file_name = self._build_file_name(signature, target_context.codegen())
        directories = [self.cache_path] if self.cache_path else []
        if not numba.config.CACHE_DIR:
            # A read-only installation may have been compiled in advance.
            directories.append(self._source_path.parent / "__pycache__")
        for directory in directories:
            if data := _read_verified(directory / file_name):
                return CompileResult._rebuild(target_context, *pickle.loads(data))
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        if compile_result.library.has_dynamic_globals:
            return  # the machine code contains addresses that are valid only in this process
        if not self.cache_path:
            _warn_not_cached()
            return
        path = self.cache_path / self._build_file_name(signature, compile_result.codegen)
        try:
            _write_atomically(path, serialize.dumps(compile_result._reduce()))
        except OSError:
            _warn_not_cached()
        self._delete_outdated_files(self.cache_path)

    def _build_file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        closure_values = [cell.cell_contents for cell in function.__closure__ or ()]
        key = (
            function.__qualname__,
            function.__code__.co_firstlineno,
            serialize.dumps(closure_values),
            signature,
            codegen.magic_tuple(),
            sys.implementation.cache_tag,
            [module.__version__ for module in (numba, llvmlite, np)],
        )
        key_digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return f"{self._file_prefix}{key_digest}{_SUFFIX}"

    def _delete_outdated_files(self, directory: Path) -> None:
        with suppress(OSError):
            for path in directory.glob(f"{self._source_path.stem}.*{_SUFFIX}"):
                if not path.name.startswith(self._file_prefix):
                    path.unlink(missing_ok=True)
