from itertools import product

from streamhmm.inputs.filter_index import FilterIndex
from streamhmm.inputs.topics import filters_overlap

PREFIXES = [levels for depth in range(4) for levels in product(["a", "", "+", "$s"], repeat=depth)]
FILTERS = ["/".join(levels) for levels in PREFIXES[1:]]
FILTERS += ["/".join([*levels, "#"]) for levels in PREFIXES]


def test_index_agrees_with_pairwise_comparison_before_and_after_removals():
    index = FilterIndex()
    for topic_filter in FILTERS:
        index.add(topic_filter, topic_filter)

    def assert_contains_exactly(stored_filters):
        for query in FILTERS:
            expected = [stored for stored in stored_filters if filters_overlap(query, stored)]
            assert sorted(index.find_overlapping(query)) == sorted(expected), query

    assert_contains_exactly(FILTERS)
    for topic_filter in FILTERS[::2]:
        index.remove(topic_filter)
    assert_contains_exactly(FILTERS[1::2])
