"""Between an envelope and an SQS or SNS message, whoever wrote it. No I/O.

`docs/backends/external-producers.md` gives the format.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fanline.backends.envelope import (
    END_OF_TIME,
    LONGEST_BURST_NAME,
    Burst,
    Envelope,
    Packed,
    derived_id,
    new_id,
)

META, DEATH, TOPIC = "fanline", "fanline.death", "fanline.topic"
SIZE, OLD_SIZE = "ExtendedPayloadSize", "SQSLargePayloadSize"
POINTER = "software.amazon.payloadoffloading.PayloadS3Pointer"

SQS_LIMIT, SNS_LIMIT = 1_048_576, 262_144
"""Bytes, of one message with its attributes, and also of a whole batch."""


class Meta(Struct, array_like=True, tag=1, gc=False):
    """The tag is the format's version. Add fields at the end, with defaults, and never move one."""

    id: str
    topic: str
    published: float
    burst: Burst | None = None
    key: str | None = None
    due: float | None = None
    expires: float | None = None
    codec: str | None = None
    unused: str | None = None
    """Always null. It keeps the fields after it in their places."""
    spent: int = 0
    """Attempts used by earlier copies of the message."""
    wake: float | None = None
    """When a long retry is due."""
    trace: str | None = None
    lineage: bytes | None = None
    source: str = ""
    is_urgent: bool = False
    sent_ahead: Sequence[str] = ()
    """The workers that have had it in their queue for urgent messages, and so drop this one."""

    def check(self) -> None:
        """Any producer may write this, and reports make keys and expiries out of it."""
        name, started = (self.burst.name, self.burst.started) if self.burst else ("", 0)
        is_timely = 0 <= self.published < END_OF_TIME and 0 <= started < END_OF_TIME
        if not is_timely or len(name) > LONGEST_BURST_NAME:
            raise ValueError("a time is not in epoch seconds, or the burst's name is too long")


class Death(Struct, array_like=True, tag=1):
    reason: str
    traceback: str
    died: float
    attempts: int


class Attribute(Struct, omit_defaults=True, gc=False):
    StringValue: str | None = None
    BinaryValue: str | None = None
    """In base64."""
    DataType: str = "String"


class System(Struct, gc=False):
    ApproximateReceiveCount: int = 1
    SentTimestamp: int = 0
    MessageGroupId: str | None = None


class Incoming(Struct, gc=False):
    MessageId: str
    ReceiptHandle: str
    Body: str
    Attributes: System
    MessageAttributes: dict[str, Attribute] = {}


class Outgoing(Struct, array_like=True, tag=1, gc=False):
    body: str
    attributes: dict[str, str]
    group: str | None
    ordered: bool
    delay: int = 0
    external: dict[str, Attribute] | None = None
    """An external producer's own attributes, on a copy of its message."""
    is_urgent: bool = False

    @property
    def size(self) -> int:
        """As AWS counts it: the body, and each attribute's name, type and value."""
        text = "".join([*self.attributes, *self.attributes.values()])
        if self.external:
            text += "".join(
                f"{n}{a.DataType}{a.StringValue or a.BinaryValue}" for n, a in self.external.items()
            )
        body = len(self.body) if self.body.isascii() else len(self.body.encode())
        return body + len(text.encode()) + len("String") * len(self.attributes)

    def fields(self) -> dict[str, str]:
        """Made once for all the tries of a send, so that a FIFO queue drops those that repeat."""
        group = {"MessageGroupId": self.group} if self.group else {}
        return group | {"MessageDeduplicationId": new_id()} if self.ordered else group


class Origins(NamedTuple):
    """How a queue's messages get their topic."""

    only: str | None = None
    """In an external producer's queue, every message has this one."""
    by_arn: Mapping[str, str] = {}
    default: str = ""


class _Location(Struct):
    s3BucketName: str
    s3Key: str


class _Value(Struct):
    Value: str | None = None


class _Notification(Struct):
    Type: Literal["Notification"]
    MessageId: str
    TopicArn: str
    Message: str
    MessageAttributes: dict[str, _Value] = {}


_meta = msgspec.json.Decoder(Meta).decode
_notification = msgspec.json.Decoder(_Notification).decode
_pointer = msgspec.json.Decoder(
    tuple[
        Literal[
            "software.amazon.payloadoffloading.PayloadS3Pointer",
            "com.amazon.sqs.javamessaging.MessageS3Pointer",
        ],
        _Location,
    ]
).decode
_GROUP = re.compile(r"[!-~]{1,128}")
_NUMBER = re.compile(r"[0-9]{1,38}")


def write(envelope: Envelope, ordered: bool, spent: int = 0, wake: float | None = None) -> Outgoing:
    """A packed envelope's blob must be an s3:// address."""
    e, packed = envelope, envelope.packed
    meta = Meta(
        e.id, e.topic, e.published, e.burst, e.key, e.due, e.expires, spent=spent, wake=wake, trace=e.trace
    )
    attributes, body = {}, e.body
    if packed and packed.blob:
        bucket, _, key = packed.blob.removeprefix("s3://").partition("/")
        body = msgspec.json.encode([POINTER, _Location(bucket, key)])
        meta.codec, attributes[SIZE] = packed.codec, str(packed.size)
    meta.lineage, meta.source, meta.is_urgent = e.lineage, e.source, e.is_urgent
    unset = 1 if e.is_urgent else 2 if e.source else 3 if e.lineage else 4
    attributes[META] = as_text((1, *msgspec.structs.astuple(meta)[:-unset]))
    if not ordered:
        group = derived_id(e.burst.name, e.burst.started) if e.burst else None
    elif e.key is not None and _GROUP.fullmatch(e.key):
        group = e.key  # As it is, so that other producers can join its order.
    else:
        group = derived_id(ascii(e.id if e.key is None else e.key))
    return Outgoing(_allowed(body), attributes, group, ordered, is_urgent=e.is_urgent)


def sent_ahead(message: Outgoing, workers: Sequence[str]) -> Outgoing:
    """The message for everyone else. With no room to name the workers, they get it twice."""
    meta = replace(_meta(message.attributes[META]), sent_ahead=workers)
    marked = replace(message, attributes=message.attributes | {META: as_text(meta)})
    return marked if marked.size <= SNS_LIMIT else message


def read(message: Incoming, origins: Origins) -> tuple[Envelope, Meta]:
    """What cannot be read comes back with an empty topic, and its body untouched."""
    body, attributes, id, topic = message.Body, message.MessageAttributes, message.MessageId, origins.only
    try:
        if META not in attributes and '"TopicArn"' in body and (wrapper := _unwrap(body)):
            body, id = wrapper.Message, wrapper.MessageId
            attributes = {name: Attribute(each.Value) for name, each in wrapper.MessageAttributes.items()}
            topic = topic or origins.by_arn.get(wrapper.TopicArn)
        if ours := attributes.get(META):
            m = _meta(ours.StringValue or "")
            m.check()
        else:
            named = attributes.get(TOPIC)
            m = _foreign(message, id, (named and named.StringValue) or origins.default)
        envelope = Envelope(
            m.id,
            topic or m.topic,
            m.published,
            body.encode(),
            m.burst,
            m.key,
            m.due,
            m.expires,
            lineage=m.lineage,
            trace=m.trace,
            source=m.source,
            is_urgent=m.is_urgent,
        )
        if size := attributes.get(SIZE) or attributes.get(OLD_SIZE):
            _, place = _pointer(body)
            blob = f"s3://{place.s3BucketName}/{place.s3Key}"
            envelope.body = b""
            envelope.packed = Packed(max(int(size.StringValue or ""), 0), m.codec, blob)
    except (msgspec.DecodeError, ValueError, RecursionError):
        m = _foreign(message, message.MessageId, "")
        envelope = Envelope(m.id, "", m.published, message.Body.encode(), key=m.key)
    return envelope, m


def from_lambda(record: Mapping[str, Any], ordered: bool) -> Incoming:
    """Lambda spells the same fields in its own way."""
    system = msgspec.convert(record.get("attributes") or {}, System, strict=False)
    if not ordered:  # There a group names a tenant, whose messages need not wait for each other.
        system.MessageGroupId = None
    attributes = {
        name: Attribute(each.get("stringValue"), each.get("binaryValue"), each.get("dataType", "String"))
        for name, each in (record.get("messageAttributes") or {}).items()
    }
    return Incoming(record["messageId"], record["receiptHandle"], record["body"], system, attributes)


def untouched(message: Incoming) -> dict[str, str]:
    """The attributes of a message that could not be read, kept for a reader that can."""
    kept = {name: message.MessageAttributes.get(name) for name in (META, SIZE, OLD_SIZE, TOPIC)}
    return {name: each.StringValue for name, each in kept.items() if each and each.StringValue}


def with_external(copy: Outgoing, original: Incoming, limit: int) -> Outgoing:
    """With as many of the original's other attributes as SQS leaves room for, beside a dead letter's."""
    theirs = original.MessageAttributes
    for name in sorted(theirs.keys() - {META, DEATH, TOPIC, SIZE, OLD_SIZE})[: 9 - len(copy.attributes)]:
        fuller = msgspec.structs.replace(copy, external=(copy.external or {}) | {name: theirs[name]})
        copy = fuller if fuller.size <= limit else copy
    return copy


def as_text(value: object) -> str:
    return _allowed(msgspec.json.encode(value))


def data_type(name: str, value: str) -> str:
    return "Number" if name in (SIZE, OLD_SIZE) and _NUMBER.fullmatch(value) else "String"


def rounds(messages: Sequence[Outgoing], limit: int) -> Iterator[list[list[Outgoing]]]:
    """Batches that fit by count and by bytes. Those of one round may be sent together.

    A round has at most one message of each order key, since any entry can fail alone and be overtaken.
    """
    layers: list[list[Outgoing]] = []
    seen: dict[str | None, int] = {}
    for message in messages:
        place = seen[message.group] = seen.get(message.group, -1) + 1 if message.ordered else 0
        if place == len(layers):
            layers.append([])
        layers[place].append(message)
    for layer in layers:
        batches: list[list[Outgoing]] = []
        room = 0
        for message in layer:
            if (size := message.size) > room or len(batches[-1]) == 10:
                batches.append([])
                room = limit
            batches[-1].append(message)
            room -= size
        yield batches


def _foreign(message: Incoming, id: str, topic: str) -> Meta:
    return Meta(id, topic, message.Attributes.SentTimestamp / 1000, key=message.Attributes.MessageGroupId)


def _unwrap(body: str) -> _Notification | None:
    try:
        return _notification(body)
    except (msgspec.DecodeError, RecursionError):
        return None


def _allowed(json: bytes) -> str:
    """These are the only characters that JSON leaves bare and SQS refuses."""
    return json.decode().replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")
