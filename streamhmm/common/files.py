"""Opening of input files, which may be standard input or a pipe."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from streamhmm.common.errors import UserError


@contextmanager
def open_input(path: Path) -> Iterator[BinaryIO]:
    """Open `path` for reading bytes, or standard input for `-`."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}") from None
        yield file


@contextmanager
def open_seekable(path: Path) -> Iterator[BinaryIO]:
    """Like `open_input`, for a file that is read more than once."""
    with open_input(path) as file, make_seekable(file) as seekable_file:
        yield seekable_file


@contextmanager
def make_seekable(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yield `file`, or a temporary copy of the rest of it if it is a pipe or partly read."""
    if file.seekable() and not file.tell():
        yield file
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        yield copy
