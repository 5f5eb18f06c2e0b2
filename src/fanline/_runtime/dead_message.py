"""A dead letter as users see it."""

from typing import Any, Self

import msgspec

from fanline._runtime.work import GATHERED
from fanline.backends.ports import DeadLetter


class DeadMessage(msgspec.Struct, kw_only=True):
    """A dead letter: a message that was rejected, ran out of attempts, or could not be read.

    `App.on_dead` and `fanline.admin` give you these.
    """

    id: str
    """The message's id."""
    worker: str
    """The name of the worker that gave up on it."""
    topic: str | None
    """The name of its topic, or None if the message could not be read."""
    burst: str | None
    """The name of its burst, or None."""
    burst_started: float | None
    """When that burst started, in epoch seconds."""
    attempts: int
    """How many attempts it had."""
    died: float
    """When it became a dead letter, in epoch seconds."""
    reason: str
    """Why it did. For an exception, this includes its text."""
    traceback: str
    """The traceback of its last failure, or empty if there was none."""
    size: int
    """The size of its body, in bytes."""
    body: bytes | None
    """Its JSON, as it was published. None for a big payload that was not fetched, or is missing."""
    ref: str = ""
    """What tells it from the worker's other dead letters, even one with the same id. Only `fanline.admin` sets it."""

    @classmethod
    def of(cls, worker: str, letter: DeadLetter, body: bytes | None) -> Self:
        """From a backend's own record of it."""
        envelope = letter.delivery.envelope
        return cls(
            id=envelope.id,
            worker=worker,
            topic=envelope.topic or None,
            burst=envelope.burst.name if envelope.burst else None,
            burst_started=envelope.burst.started if envelope.burst else None,
            attempts=letter.delivery.attempt,
            died=letter.died,
            reason=letter.reason,
            traceback=letter.traceback,
            size=envelope.size,
            body=body,
        )

    @property
    def message(self) -> Any:
        """The body as plain JSON values, or as text if it is not JSON.

        For a join's key, whose topic is "(join)", it is a dict of the `key`, its `members` and who is `missing`.
        """
        if self.body is None:
            return None
        try:
            message = msgspec.json.decode(self.body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self.body.decode(errors="backslashreplace")
        if self.topic != GATHERED:
            return message
        members = [body for _, _, body in message["members"]]
        return {"key": message["key"], "members": members, "missing": message["missing"]}
