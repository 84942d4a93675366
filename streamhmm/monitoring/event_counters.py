"""Counters for readings, diagnostics and operational events, with rate-limited logging."""

import logging
import time
from collections import Counter
from collections.abc import Hashable

from streamhmm.common.errors import RejectReason, quote_value
from streamhmm.engine.results import Diagnostic, ProcessResult

logger = logging.getLogger(__name__)

_MIN_LOG_INTERVAL_SECONDS = 60


class EventCounters:
    """Counts every event, and logs each kind at most once a minute."""

    def __init__(self) -> None:
        self.reading_counts: Counter[str] = Counter()
        """By pipeline name."""
        self.diagnostic_counts: dict[tuple[str, str], float] = {}
        """By pipeline name and diagnostic kind."""
        self.event_counts: Counter[str] = Counter()
        """By event name."""
        self._next_log_times: dict[Hashable, float] = {}
        self._suppressed_counts: Counter[Hashable] = Counter()

    def record_result(self, result: ProcessResult) -> None:
        self.reading_counts.update(result.reading_counts)
        for diagnostic in result.diagnostics:
            key = (diagnostic.pipeline, diagnostic.kind)
            self.diagnostic_counts[key] = self.diagnostic_counts.get(key, 0) + diagnostic.increment
            if diagnostic.description and self._check_rate_limit(key):
                self._log_warning(key, _format_diagnostic(diagnostic))

    def record_warning(self, event: str, text: str, increment: int = 1) -> None:
        self.event_counts[event] += increment
        if self._check_rate_limit(event):
            self._log_warning(event, text)

    def _check_rate_limit(self, key: Hashable) -> bool:
        """Return whether a warning for `key` may be logged now. If not, count it as suppressed."""
        if time.monotonic() < self._next_log_times.get(key, 0):
            self._suppressed_counts[key] += 1
            return False
        return True

    def _log_warning(self, key: Hashable, text: str) -> None:
        self._next_log_times[key] = time.monotonic() + _MIN_LOG_INTERVAL_SECONDS
        suppressed_count = self._suppressed_counts.pop(key, 0)
        if suppressed_count:
            text += f" ({suppressed_count:,} similar warnings suppressed)"
        logger.warning("%s", text)


def _format_diagnostic(diagnostic: Diagnostic) -> str:
    summary = str(diagnostic.kind)
    if isinstance(diagnostic.kind, RejectReason):
        subject = "part of a message" if diagnostic.is_partial else "a message"
        summary = f"rejected {subject} ({diagnostic.kind})"
    topic = quote_value(diagnostic.topic)
    return f"{diagnostic.pipeline}: {summary} on {topic}: {diagnostic.description}"
