"""A digest of the source code that a kernel can depend on: its module and all that it imports."""

import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGE_PARENT = Path(__file__).parents[2]
# Parsing with `ast` would delay each start. A test compares this with the import graph.
_IMPORT_PATTERN = re.compile(
    r"^ *(?:from|import) (?P<module>streamhmm[\w.]*)(?: import (?P<names>\([^)]*\)|.*))?",
    re.MULTILINE,
)


class _SourceFile(NamedTuple):
    digest: bytes
    imported_paths: frozenset[Path]


@cache
def _find_module(module_name: str) -> Path | None:
    base_path = _PACKAGE_PARENT / module_name.replace(".", "/")
    candidates = [base_path.with_suffix(".py"), base_path / "__init__.py"]
    return next((path for path in candidates if path.is_file()), None)


@cache
def _read_source_file(path: Path) -> _SourceFile:
    source = path.read_bytes()
    imported_paths = set()
    for match in _IMPORT_PATTERN.finditer(source.decode(errors="replace")):
        module_path = _find_module(match["module"])
        imported_paths.add(module_path)
        if module_path and module_path.name == "__init__.py":
            names = re.findall(r"\w+", match["names"] or "")
            imported_paths.update(_find_module(f"{match['module']}.{name}") for name in names)
    return _SourceFile(
        digest=hashlib.sha256(source).digest(),
        imported_paths=frozenset(filter(None, imported_paths)),
    )


def find_dependencies(path: Path) -> set[Path]:
    """Return `path`, and the streamhmm modules that it imports directly or indirectly."""
    dependencies = {path}
    pending_paths = [path]
    while pending_paths:
        new_paths = _read_source_file(pending_paths.pop()).imported_paths - dependencies
        dependencies |= new_paths
        pending_paths += new_paths
    return dependencies


@cache
def compute_source_digest(path: Path) -> str:
    """Return a digest of the contents of `find_dependencies(path)`."""
    digests = [
        _read_source_file(dependency).digest for dependency in sorted(find_dependencies(path))
    ]
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]
