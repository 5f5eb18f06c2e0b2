"""What an error from AWS means, and how long to wait before trying again. No I/O."""

import random
from enum import Enum
from typing import NamedTuple
from xml.etree import ElementTree

import msgspec
from botocore import exceptions

from fanline.backends.ports import Unavailable, Unreachable
from fanline.errors import StoreError

TRIES = 10
"""With their pauses, about 15 seconds."""


class Kind(Enum):
    PASSING = "passing"
    THROTTLED = "throttled"
    EXPIRED = "expired"
    CREDENTIALS = "credentials"
    DENIED = "denied"
    MISSING = "missing"
    NO_OBJECT = "no object"
    CONDITION = "condition"
    STALE = "stale"
    MOVED = "moved"
    OTHER = "other"


# By code, not status: SQS throttles with 403. It also has an old and a new spelling for each.
_CODES = {
    Kind.PASSING: """OverLimit TransactionConflict InternalError InternalFailure ServiceUnavailable RequestTimeout
        RequestExpired OperationAborted ReplicatedWriteConflict TransactionInProgress""",
    Kind.THROTTLED: """RequestThrottled Throttling Throttled KmsThrottled KMSThrottling RequestLimitExceeded
        ProvisionedThroughputExceeded SlowDown TooManyRequests ThrottlingError""",
    Kind.EXPIRED: "ExpiredToken",
    Kind.CREDENTIALS: """InvalidClientTokenId UnrecognizedClient SignatureDoesNotMatch InvalidSignature
        InvalidSecurity InvalidAccessKeyId InvalidToken RequestTimeTooSkewed MissingAuthenticationToken""",
    Kind.DENIED: "AccessDenied AuthorizationError",
    Kind.MISSING: "QueueDoesNotExist NonExistentQueue NotFound ResourceNotFound NoSuchBucket",
    Kind.NO_OBJECT: "NoSuchKey",
    Kind.CONDITION: "ConditionalCheckFailed",
    Kind.MOVED: "PermanentRedirect TemporaryRedirect Redirect AuthorizationHeaderMalformed IllegalLocationConstraint",
    Kind.STALE: "ReceiptHandleIsInvalid MessageNotInflight",
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes.split()}
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.MetadataRetrievalError,
)


class Fault(NamedTuple):
    code: str
    message: str
    is_theirs: bool = False
    """A 5xx, a broken connection, or a batch entry that was not the sender's fault."""

    @property
    def kind(self) -> Kind:
        code = self.code.rpartition("#")[2].rpartition(".")[2].removesuffix("Exception")
        return _KINDS.get(code, Kind.PASSING if self.is_theirs else Kind.OTHER)

    @property
    def may_pass(self) -> bool:
        return self.kind in (Kind.PASSING, Kind.THROTTLED)

    def __str__(self) -> str:
        return " ".join(f"{self.code.rpartition('#')[2]}: {self.message[:300]}".split()).rstrip(":")


class Refused(StoreError):
    def __init__(self, text: str, kind: Kind, repeated: bool) -> None:
        super().__init__(text)
        self.kind = kind
        self.repeated = repeated
        """An earlier try may have worked, and lost its reply."""


class Throttled(Unavailable):
    """AWS has had no capacity for the call."""


def read(status: int, body: bytes) -> Fault:
    """From a reply in either protocol, or from whatever a proxy put in its place."""
    try:
        if body.lstrip().startswith(b"<"):
            tree = ElementTree.fromstring(body)
            code, message = tree.findtext(".//{*}Code"), tree.findtext(".//{*}Message")
        else:
            fields = msgspec.json.decode(body, type=dict)
            code, message = fields.get("__type"), fields.get("message") or fields.get("Message")
            for reason in fields.get("CancellationReasons", ()):  # Fanline's transactions have one action.
                code = reason.get("Code")
    except (ElementTree.ParseError, msgspec.DecodeError):
        code = message = None
    return Fault(str(code or f"HTTP {status}"), str(message or ""), _is_theirs(status))


def error(fault: Fault, action: str, subject: str, repeated: bool = False) -> StoreError:
    """`action` is as in "sqs:SendMessageBatch", and `subject` as in 'queue "x"'."""
    is_existing = subject.startswith("existing")
    match fault.kind:
        case Kind.DENIED:
            # AWS's own words say when the cause is a key, an endpoint or the organisation.
            permission = action.removesuffix("Batch").replace("TransactWriteItems", "PutItem")
            whose = "its owner's policy and " if is_existing else ""
            fix = f"allow it in {whose}this identity's IAM policy"
            return Unreachable(f"AWS denied {permission} on {subject}: {fix} ({fault})")
        case Kind.MISSING:
            fix = "check its name" if is_existing else "run `fanline deploy APP`"
            return Unreachable(f"{subject} does not exist, or this identity cannot see it: {fix}")
        case Kind.CREDENTIALS | Kind.EXPIRED:
            return Unreachable(f"AWS refused the credentials ({fault}): renew them, and check the clock")
        case Kind.PASSING:
            return Unavailable(f"{action} on {subject} failed {TRIES} times, the last with {fault}")
        case Kind.THROTTLED:
            return Throttled(f"AWS keeps throttling {action} on {subject} ({fault})")
    return Refused(f"{action} on {subject} was refused: {fault}", fault.kind, repeated)


def may_pass(error: BaseException) -> bool:
    """Whether one of botocore's errors is an outage or a throttle."""
    if isinstance(error, exceptions.ClientError):
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = error.response.get("Error", {}).get("Code") or ""
        return Fault(code, "", _is_theirs(status)).may_pass
    if isinstance(
        error, exceptions.CredentialRetrievalError
    ):  # From any other provider, it is misconfigured.
        return bool(error.kwargs.get("provider") == "container-role")
    return isinstance(error, _PASSING)


def _is_theirs(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def pause(tries: int, longest: float = 5) -> float:
    return min(0.05 * 2.0 ** (tries - 1), longest) * random.uniform(0.5, 1)
