"""Terminal output that the commands share."""

from rich.console import Console


def create_console() -> Console:
    """Return a console that prints user-supplied names literally, and never as markup."""
    return Console(markup=False, highlight=False, emoji=False)


def format_count(count: float, noun: str) -> str:
    """Return `1 stream` or `1,200 streams`."""
    return f"1 {noun}" if count == 1 else f"{count:,.0f} {noun}s"
