import pytest


@pytest.fixture
def write_table(tmp_path):
    """A function that writes text or bytes to table.csv, and returns the path."""

    def write_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
