"""Keeps the broker's session subscribed to exactly the configured topic filters."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Protocol

from streamhmm.inputs.topics import filters_overlap, merge_overlapping_filters
from streamhmm.monitoring.event_counters import EventCounters
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.dotted_topics import DottedTopicRestorer
from streamhmm.mqtt.errors import BrokerRefusedError
from streamhmm.mqtt.filter_selection import FilterSelection
from streamhmm.mqtt.inbox import MessageBatch
from streamhmm.mqtt.overlap import OverlapDetector, generate_switch_ids
from streamhmm.runtime.entries import Entry, SubscriptionEntry

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_MAX_LOGGED_FILTERS = 10


class SubscriptionState(Protocol):
    @property
    def subscribed(self) -> SubscriptionEntry:
        """The last committed record of the filters in the broker's session."""

    def get_topic_filters(self) -> list[str]:
        """Return the filters of the current configuration, which may overlap."""


class SubscriptionManager:
    def __init__(
        self,
        state: SubscriptionState,
        commit_entry: Callable[[Entry], Awaitable[None]],
        counters: EventCounters,
    ) -> None:
        self.is_subscribed = False
        """True while the broker has granted every required filter."""
        self.on_change: Callable[[], None] = lambda: None
        """Called after `is_subscribed` has been set."""
        self._state = state
        self._commit_entry = commit_entry
        self._counters = counters
        self._was_ever_subscribed = False
        self._sync_event = asyncio.Event()
        self._overlap_detector = OverlapDetector()
        self._topic_restorer: DottedTopicRestorer | None = None

    def request_sync(self) -> None:
        """Call when the configuration has changed or the connection has closed."""
        self._topic_restorer = None
        self._sync_event.set()

    def set_subscribed(self, is_subscribed: bool) -> None:
        self.is_subscribed = is_subscribed
        self._was_ever_subscribed |= is_subscribed
        self.on_change()

    async def run_session(self, connection: Connection) -> None:
        """Synchronize the subscriptions on each request, until the connection closes."""
        while connection.is_connected:
            self._sync_event.clear()
            try:
                await self._sync_subscriptions(connection)
                self.set_subscribed(connection.is_connected)
            except BrokerRefusedError as error:
                if not self._was_ever_subscribed:
                    raise
                # A refused filter must not stop the pipelines whose filters were granted.
                self._counters.record_warning("subscription_refused", str(error))
                self.set_subscribed(False)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if self.is_subscribed else _RETRY_SECONDS):
                    await self._sync_event.wait()

    async def _sync_subscriptions(self, connection: Connection) -> None:
        selection = FilterSelection(self._state.get_topic_filters(), self._state.subscribed.filters)
        while not await self._apply_selection(connection, selection):
            pass
        log.info(
            "subscribed over MQTT %s to %s",
            connection.protocol_version,
            _format_filters(selection.filters),
        )

    async def _apply_selection(self, connection: Connection, selection: FilterSelection) -> bool:
        """Return False if `selection` has fallen back to other filters, and needs another call."""
        subscribed = self._state.subscribed
        required_filters = selection.filters
        obsolete_filters = sorted(set(subscribed.filters) - set(required_filters))
        if subscribed == SubscriptionEntry(required_filters, granted=True):
            self.set_subscribed(True)  # the new SUBACK can be queued behind a long backlog
        else:
            await self._commit_filters(required_filters + obsolete_filters, granted=False)

        # To lose no message, a filter is subscribed before the filter that it replaces is removed.
        refused_filters = await self._begin_switch(connection, obsolete_filters, required_filters)
        if selection.fall_back(refused_filters):
            await self._forget_filters(set(refused_filters) - set(selection.filters))
            return False
        await connection.unsubscribe(obsolete_filters)

        # Brokers rarely queue a QoS 0 message for a disconnected client, but they may retain it.
        result = await selection.subscribe(connection, retain_handling="always")
        await self._commit_filters(required_filters, granted=not result.refusal_reasons)
        if selection.fall_back(result.refusal_reasons):
            await self._forget_filters(set(result.refusal_reasons) - set(selection.filters))
            return False
        result.raise_for_refusal()
        return True

    async def _begin_switch(
        self, connection: Connection, obsolete_filters: list[str], required_filters: list[str]
    ) -> list[str]:
        """Subscribe to the filters that overlap obsolete ones, and return the refused filters.

        overlap.py explains the subscription ids.
        """
        old_filters = _select_overlapping(obsolete_filters, required_filters)
        new_filters = _select_overlapping(required_filters, old_filters)
        if not new_filters:
            return []
        ids = generate_switch_ids()
        result = await connection.request_subscriptions(new_filters + old_filters, ids.shared_id)
        if result.refusal_reasons:
            self._overlap_detector.cancel_switch(ids)
        else:
            await connection.request_subscriptions(new_filters, ids.new_id)
        return list(result.refusal_reasons)

    async def _forget_filters(self, refused_filters: set[str]) -> None:
        filters = [
            topic_filter
            for topic_filter in self._state.subscribed.filters
            if topic_filter not in refused_filters
        ]
        await self._commit_filters(filters, granted=False)

    async def _commit_filters(self, filters: list[str], granted: bool) -> None:
        entry = SubscriptionEntry(filters, granted)
        if entry != self._state.subscribed:
            await self._commit_entry(entry)

    def normalize_batch(self, batch: MessageBatch) -> None:
        """Restore topics that the broker has rewritten, and set `skip` on copies of a message."""
        if self._topic_restorer is None:
            filters = merge_overlapping_filters(self._state.get_topic_filters())
            self._topic_restorer = DottedTopicRestorer(filters)
        self._topic_restorer.restore_topics(batch.messages)
        if batch.resent:
            self._topic_restorer.restore_topics(batch.resent.messages)
        self._overlap_detector.mark_copies(batch)


def _select_overlapping(filters: list[str], other_filters: list[str]) -> list[str]:
    return [
        topic_filter
        for topic_filter in filters
        if any(filters_overlap(topic_filter, other_filter) for other_filter in other_filters)
    ]


def _format_filters(filters: list[str]) -> str:
    text = ", ".join(filters[:_MAX_LOGGED_FILTERS])
    if len(filters) > _MAX_LOGGED_FILTERS:
        text += f" and {len(filters) - _MAX_LOGGED_FILTERS} more"
    return text
