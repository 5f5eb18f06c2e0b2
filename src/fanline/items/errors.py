"""What can go wrong with a large item. Whatever DynamoDB itself would refuse stays a `ClientError`."""

from typing import Any

from botocore.exceptions import ClientError

from fanline.errors import FanlineError

REFUSED = "ConditionalCheckFailedException"
UNNAMED = "Fanline"  # In the place of an operation, until the error reaches the call that knows its name.
CANCELLED = "TransactionCanceledException"
MISMATCH = "IdempotentParameterMismatchException"


class ItemError(FanlineError):
    """The base of these errors. By itself, it means that a request cannot be made to work with large items."""


class ItemTooLarge(ItemError):
    """The item does not fit under the chosen strategy. Nothing was written."""


class DamagedItem(ItemError):
    """A part of a stored item is missing or was altered."""


class MissingPiece(DamagedItem):
    """A piece is gone, which is harmless if the item has been replaced meanwhile."""


class VersionGone(ItemError):
    """The item has been replaced or deleted since this version of it, whose pieces are gone. `key` is its key."""

    def __init__(self, message: str, key: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.key = key


class ItemBusy(ItemError):
    """Other writers, or throttling, kept a call from finishing."""


class Misfit(ClientError):  # type: ignore[misc]
    """A valid update does not suit the item that it meets. In a transaction, that is a reason to cancel."""


def invalid(message: str) -> Exception:
    """The error DynamoDB would have given, for a check made here because the data never reaches it."""
    error: Exception = ClientError(_bad_request("ValidationException", message), UNNAMED)
    return error


def misfit(message: str) -> Exception:
    return Misfit(_bad_request("ValidationException", message), "UpdateItem")


def refusal(client: Any, operation: str, code: str, message: str, **more: Any) -> Any:
    """An error of the client's own class for `code`."""
    return client.exceptions.from_code(code)(_bad_request(code, message) | more, operation)


def _bad_request(code: str, message: str) -> dict[str, Any]:
    """What botocore makes of DynamoDB's refusals."""
    return {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": 400}}


def outgrown(complaint: str) -> bool:
    """Whether DynamoDB refused a put or an update because the item would be too large."""
    return "Item size" in complaint


def code_of(error: ClientError) -> str:
    """The error's code, such as `ValidationException`."""
    return str(error.response.get("Error", {}).get("Code"))
