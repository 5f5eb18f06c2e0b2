import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanline.backends.aws.broker import wire
from fanline.backends.envelope import Burst, Envelope

ALLOWED = re.compile("[\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]+")
TEXT = st.text(st.one_of(st.characters(codec="utf-8"), st.sampled_from("\0\x1b\ufffe\uffff\\")))


def arriving(body, attributes):
    named = {name: wire.Attribute(value) for name, value in attributes.items()}
    return wire.Incoming("sqs-id", "handle", body, wire.System(1, 5000), named)


def test_a_burst_s_messages_share_a_group_and_others_have_none():
    message = wire.write(Envelope("id", "bags", 1.5, b"{}", Burst("night", 1.0)), ordered=False)
    assert message.group
    assert message.group == wire.write(Envelope("b", "u", 2, b"1", Burst("night", 1.0)), False).group
    assert wire.write(Envelope("b", "u", 2, b"1"), False).group is None


@settings(derandomize=True, max_examples=60, deadline=None)
@given(TEXT, TEXT)
def test_any_text_travels_in_characters_that_sqs_allows(value, key):
    message = wire.write(Envelope("id", "t", 1.0, msgspec.json.encode(value), key=key), ordered=True)
    assert all(ALLOWED.fullmatch(text) for text in (message.body, *message.attributes.values()))
    assert re.fullmatch("[!-~]{1,128}", message.group)
    envelope, _ = wire.read(arriving(message.body, message.attributes), wire.Origins())
    assert (json.loads(envelope.body), envelope.key) == (value, key)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.tuples(st.integers(1, 400), st.sampled_from("abcdefghijklmnop")), max_size=60), st.booleans()
)
def test_batches_fit_by_count_and_bytes_and_never_race_within_a_key(shapes, ordered):
    messages = [
        wire.Outgoing("é" * size, {"n": str(n)}, key, ordered) for n, (size, key) in enumerate(shapes)
    ]
    sent = []
    for batches in wire.rounds(messages, 1000):
        assert all(0 < len(batch) <= 10 and sum(m.size for m in batch) <= 1000 for batch in batches)
        together = [message for batch in batches for message in batch]
        assert not ordered or len({message.group for message in together}) == len(together)
        sent += together
    assert sorted(sent, key=lambda m: m.group) == sorted(messages, key=lambda m: m.group)


@pytest.mark.parametrize(
    ("body", "attributes"),
    [
        ("{}", {"fanline": '[2,"id","t",1.0]'}),
        ("{}", {"fanline": "nonsense"}),
        ("{}", {"fanline": '[1,"id","t",1798941780500]'}),
        ("{}", {"fanline": '[1,"id","t",-1e308]'}),
        ("{}", {"fanline": '[1,"id","t",1.0,["night",1e308]]'}),
        ("{}", {"fanline": f'[1,"id","t",1.0,["{"b" * 201}",1.0]]'}),
        ('["no.such.Pointer",{"s3BucketName":"b","s3Key":"k"}]', {wire.SIZE: "5"}),
        (f'["{wire.POINTER}",{{"s3BucketName":"b","s3Key":"k"}}]', {wire.SIZE: "many"}),
    ],
)
def test_what_cannot_be_read_keeps_its_body_and_has_no_topic(body, attributes):
    envelope, _ = wire.read(arriving(body, attributes), wire.Origins("t"))
    assert (envelope.topic, envelope.body.decode(), envelope.packed) == ("", body, None)


def test_a_message_is_measured_in_bytes_with_each_attribute_s_name_type_and_value():
    sizes = [wire.Outgoing(body, {"n": "é"}, None, False).size for body in ("abc", "aé€")]
    assert sizes == [3 + 1 + 6 + 2, 6 + 1 + 6 + 2]


def test_a_size_with_more_digits_than_an_sqs_number_holds_travels_as_a_string():
    assert [wire.data_type(wire.SIZE, "9" * digits) for digits in (38, 39)] == ["Number", "String"]


def test_a_body_that_only_looks_like_a_pointer_or_an_envelope_is_a_plain_message():
    for body in (f'["{wire.POINTER}",{{"s3BucketName":"b","s3Key":"k"}}]', '{"TopicArn":"x"}'):
        envelope, _ = wire.read(arriving(body, {}), wire.Origins(default="t"))
        assert (envelope.topic, envelope.body.decode(), envelope.published) == ("t", body, 5)
