"""Selects the filters to subscribe to: merged ones, or the inputs' own if the broker refuses."""

import logging
from collections.abc import Collection

from streamhmm.inputs.topics import filters_overlap, intersect_filters, merge_overlapping_filters
from streamhmm.mqtt.connection import Connection, RetainHandling, SubscribeResult
from streamhmm.mqtt.overlap import compute_permanent_id

log = logging.getLogger(__name__)


class FilterSelection:
    """A *widened* filter is a merged one that no input has, such as `+/#`."""

    def __init__(self, input_filters: list[str], subscribed_filters: Collection[str] = ()) -> None:
        """A fallback that `subscribed_filters` already has is kept, without a new attempt."""
        self._input_filters = set(input_filters)
        self._disjoint_filters = merge_overlapping_filters(input_filters)
        self._fallback_filters: list[str] = []
        subscribed = set(subscribed_filters)
        if subscribed:
            for widened_filter in set(self._disjoint_filters) - self._input_filters - subscribed:
                if subscribed.issuperset(self._list_fallback_filters(widened_filter)):
                    self._replace_filter(widened_filter)

    @property
    def filters(self) -> list[str]:
        return sorted(self._disjoint_filters + self._fallback_filters)

    def fall_back(self, refused_filters: Collection[str]) -> bool:
        """Replace the widened ones of `refused_filters`, and return whether there were any."""
        widened_filters = set(refused_filters) & set(self._disjoint_filters) - self._input_filters
        for widened_filter in sorted(widened_filters):
            log.warning(
                "the broker refused the merged filter %s, so the inputs' own filters are used",
                widened_filter,
            )
            self._replace_filter(widened_filter)
        return bool(widened_filters)

    async def subscribe(
        self, connection: Connection, retain_handling: RetainHandling
    ) -> SubscribeResult:
        """Fallback filters overlap, so each gets a subscription id. The others lose theirs."""
        result = await connection.request_subscriptions(
            self._disjoint_filters, retain_handling=retain_handling
        )
        for topic_filter in self._fallback_filters:
            fallback_result = await connection.request_subscriptions(
                [topic_filter], compute_permanent_id(topic_filter), retain_handling
            )
            result.refusal_reasons.update(fallback_result.refusal_reasons)
        return result

    def _replace_filter(self, widened_filter: str) -> None:
        self._disjoint_filters.remove(widened_filter)
        self._fallback_filters += self._list_fallback_filters(widened_filter)

    def _list_fallback_filters(self, widened_filter: str) -> list[str]:
        """Return the input filters within `widened_filter` that no other input filter covers."""
        filters = sorted(
            topic_filter
            for topic_filter in self._input_filters
            if filters_overlap(topic_filter, widened_filter)
        )
        wildcard_filters = [pattern for pattern in filters if set(pattern) & {"+", "#"}]
        return [
            topic_filter
            for topic_filter in filters
            if not any(_is_narrower(topic_filter, other) for other in wildcard_filters)
        ]


def _is_narrower(topic_filter: str, other_filter: str) -> bool:
    return (
        topic_filter != other_filter
        and filters_overlap(topic_filter, other_filter)
        and intersect_filters(topic_filter, other_filter) == topic_filter
    )
