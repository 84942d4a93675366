"""Reading of a table's bytes, from a plain file, a gzip file or a zip archive."""

import gzip
import zipfile
import zlib
from pathlib import PurePosixPath
from typing import BinaryIO

from streamhmm.common.errors import UserError, quote_value
from streamhmm.tables.limits import MAX_DECOMPRESSED_BYTES, MAX_TABLE_BYTES

# zipfile raises RuntimeError for an encrypted member or an unsupported compression method.
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def read_content(file: BinaryIO, origin: str) -> bytes:
    """Return the bytes of the seekable `file`, decompressed if `origin` ends in .gz or .zip."""
    if file.seek(0, 2) > MAX_TABLE_BYTES:
        raise UserError(f"{origin}: the file is larger than the limit of 2 GiB")
    file.seek(0)
    try:
        if origin.lower().endswith(".gz"):
            return _read_gzip(file, origin)
        if origin.lower().endswith(".zip"):
            return _read_zip(file, origin)
        return file.read()
    except UserError:
        raise
    except _ARCHIVE_ERRORS as error:
        raise UserError(f"{origin}: cannot read the file: {quote_value(str(error))}") from None


def check_zip_size(archive: zipfile.ZipFile, origin: str) -> None:
    """Check the declared sizes, beyond which zipfile does not decompress."""
    _check_size(sum(member.file_size for member in archive.infolist()), origin)


def _read_gzip(file: BinaryIO, origin: str) -> bytes:
    with gzip.open(file) as stream:
        # Seeking discards the data, so an oversized file is rejected in constant memory.
        _check_size(stream.seek(MAX_DECOMPRESSED_BYTES + 1), origin)
        stream.seek(0)
        return stream.read()


def _read_zip(file: BinaryIO, origin: str) -> bytes:
    with zipfile.ZipFile(file) as archive:
        check_zip_size(archive, origin)
        # macOS adds hidden metadata files to an archive.
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            names = quote_value([member.filename for member in members])
            raise UserError(
                f"{origin}: expected one file in the archive, but found {len(members)}: {names}; "
                "extract it, and pass the tables as separate arguments"
            )
        with archive.open(members[0]) as stream:
            return stream.read(members[0].file_size)


def _check_size(byte_count: int, origin: str) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise UserError(f"{origin}: the decompressed content is larger than the limit of 1 GiB")
