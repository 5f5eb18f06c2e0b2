"""The errors that Fanline raises, and those that a handler raises to steer its message."""

from fanline.durations import Duration, seconds


class FanlineError(Exception):
    """The base of Fanline's errors. The command line prints one as a single line, with no traceback."""


class ConfigError(FanlineError):
    """A declaration, a setting or an argument is wrong."""


class UsageError(ConfigError):
    """An argument is malformed, or names something that does not exist. A command that raises it exits with 2."""


class MessageError(FanlineError):
    """A message does not fit its topic, or cannot be read back."""


class NoSubscriber(MessageError):
    """Nothing subscribes to the topic in this store, so its messages would be lost."""


class LeaseLost(FanlineError):
    """`current().ack` found that another instance has taken the message over, so the transaction cannot commit."""


class StoreError(FanlineError):
    """The store refused or failed an operation, as when the disk is full or the database is down."""


class JobError(FanlineError):
    """A job has ended with no result.

    Attributes:
        state (str): How it ended: `"failed"`, `"cancelled"`, `"expired"` or `"skipped"`.
        reason (str | None): Why its last attempt failed.
    """

    def __init__(self, text: str, state: str = "failed", reason: str | None = None) -> None:
        super().__init__(f"{text}: {reason}" if reason and state == "failed" else text)
        self.state, self.reason = state, reason


class Retry(Exception):
    """Raise it in a handler to have the message run again. This uses an attempt.

    Args:
        reason: The dead letter's reason, if this was the last attempt.
        after: How long to wait, such as `"1m"`. By default the worker's backoff.
    """

    after: float | None = None

    def __init__(
        self, reason: str = "the handler asked for a retry", *, after: Duration | None = None
    ) -> None:
        super().__init__(reason)
        self.after = None if after is None else seconds(after)


class Reject(Exception):
    """Raise it in a handler to make the message a dead letter at once, with this reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)


class Postpone(Exception):
    """Raise it in a handler to have the message come back `after` a while, such as `"1m"`.

    This uses no attempt, and is no failure. Give the message `expires` to bound how long it can be postponed.
    """

    def __init__(self, after: Duration) -> None:
        super().__init__(after)
        self.after = seconds(after)


class Cancelled(Exception):
    """Raise it in a handler that stops because `current().is_cancelled` is true. The message is dropped."""
