from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from streamhmm.inputs.topics import TopicTemplate, merge_overlapping_filters

LEVELS = st.lists(st.sampled_from(["a", "b", "", "$x"]), min_size=1, max_size=4)
TOPICS = LEVELS.map("/".join).filter(bool)
FILTERS = st.builds(
    lambda levels, suffix: "/".join(levels + suffix),
    st.lists(st.sampled_from(["a", "b", "+", "$x"]), min_size=1, max_size=3),
    st.sampled_from([[], ["#"]]),
)


@given(FILTERS, TOPICS)
def test_template_matches_the_same_topics_as_its_filter(text, topic):
    template = TopicTemplate(text.replace("+", "{stream}", 1))
    assert template.filter == text
    assert (template.match_stream(topic) is not None) == topic_matches_sub(text, topic)


@given(st.lists(FILTERS, max_size=5), TOPICS)
def test_merged_filters_match_each_requested_topic_exactly_once(filters, topic):
    delivery_count = sum(
        topic_matches_sub(topic_filter, topic)
        for topic_filter in merge_overlapping_filters(filters)
    )
    assert (
        any(topic_matches_sub(topic_filter, topic) for topic_filter in filters)
        <= delivery_count
        <= 1
    )


def test_multilevel_placeholder_matches_several_levels():
    template = TopicTemplate("z/{stream...}/state")
    assert template.filter == "z/#"
    assert template.match_stream("z/hall/lamp/state") == "hall/lamp"
    assert template.match_stream("z/hall/lamp") is None


@given(st.lists(st.sampled_from(["/", "+", "#", "{stream}", "{stream...}", "{", "(", "a", "\0"])))
def test_every_valid_template_matches_its_example_topic(parts):
    with suppress(ValueError):
        template = TopicTemplate("".join(parts))
        assert template.match_stream(template.make_example_topic("name")) is not None
        assert topic_matches_sub(template.filter, template.make_example_topic("name"))
