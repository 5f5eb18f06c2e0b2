"""transact_write_items. Pieces are staged first, and one of DynamoDB's transactions commits every head."""

import secrets
from typing import Any

from botocore.exceptions import ClientError, ParamValidationError

from fanline._util.compression import checksum
from fanline.items._calls.receipts import Receipt
from fanline.items._calls.updates import Update
from fanline.items._calls.writes import CONDITION, Delete, Put, Write, lost_reply
from fanline.items._clients.transports import Params
from fanline.items._storage.manifest import MARKER
from fanline.items._storage.sizes import KB, MB
from fanline.items._storage.staging import commit
from fanline.items._storage.store import Attempts, Calls
from fanline.items.errors import CANCELLED, MISMATCH, Misfit, code_of, invalid, refusal

_ACTIONS: dict[str, type[Write]] = {"Put": Put, "Update": Update, "Delete": Delete, "ConditionCheck": Write}
_OPERATION, _TOKEN = "TransactWriteItems", "ClientRequestToken"
_ROOM = 4 * MB - 512 * KB  # DynamoDB's limit on all the rows together, less some for keys and expressions.
_MOST_ACTIONS = 100
_FAILED, _INVALID = "ConditionalCheckFailed", "ValidationError"


class Transaction:
    def __init__(self, calls: Calls, params: Params) -> None:
        self._calls, self._params = calls, params
        self._kinds: list[str] = []
        self._writes: list[Write] = []
        for action in params["TransactItems"]:
            if len(action) != 1:
                raise invalid("TransactItems can only contain one of Check, Put, Update or Delete")
            ((kind, given),) = action.items()
            needed = {"Update": "UpdateExpression", "ConditionCheck": CONDITION}.get(kind, "TableName")
            if needed not in given:
                raise ParamValidationError(report=f'"{needed}" is required in a transaction\'s {kind}')
            self._kinds.append(kind)
            self._writes.append(_ACTIONS[kind](calls.on(given["TableName"]), given, alone=False))
        if len(self._writes) > _MOST_ACTIONS:
            raise invalid(f"TransactItems must have length less than or equal to {_MOST_ACTIONS}")
        self._token: str | None = params.get(_TOKEN)
        self._receipt = Receipt(self._token, self._writes) if self._token else None
        self._added: list[Params] = []  # The action that writes the receipt, if this attempt has one.
        self._token_was_cancelled = False
        self._squeezed = False

    async def run(self) -> Params:
        attempts = Attempts(self._calls.io, "other writers kept changing a transaction's items")
        try:
            for write in self._writes:
                await write.begin()
            # DynamoDB would not know a repeat of one that changed its token, if its items are ordinary by now.
            if self._receipt and await self._receipt.exists():
                return lost_reply()
            while True:
                await attempts.next()
                if reply := await self._attempt():
                    return reply
        finally:
            for write in self._writes:
                if write.draft:
                    await write.abandon()

    async def _attempt(self) -> Params | None:
        """The reply, or None if there is to be another attempt."""
        failing = await self._prepare()
        if not failing and sum(write.size for write in self._writes) > _ROOM and await self._squeeze():
            failing = await self._prepare()
        involves_large = any(write.draft or write.head is not None for write in self._writes)
        if self._receipt and involves_large and len(self._writes) < _MOST_ACTIONS:
            self._added = [await self._receipt.action()]
        try:
            if failing:
                return await self._calls.plain(_OPERATION, self._request(await self._doomed(failing)))
            drafts = [write.draft for write in self._writes if write.draft]
            reply = await commit(self._calls, _OPERATION, drafts, self._request) or lost_reply()
        except ClientError as error:
            may_be_repeat = code_of(error) == MISMATCH or (code_of(error) == CANCELLED and self._added)
            if self._receipt and may_be_repeat and await self._receipt.exists():
                return lost_reply()
            if not await self._may_do_better(error, failing):
                raise
            return None
        for write in self._writes:
            if write.head:
                await write.finish({})
        return reply

    async def _prepare(self) -> dict[int, Params]:
        """By position, the reasons of the actions that are already known to fail."""
        failing: dict[int, Params] = {}
        for position, write in enumerate(self._writes):
            try:
                if not await write.prepare():
                    failing[position] = {"Code": _FAILED, "Message": "The conditional request failed"}
            except Misfit as error:
                failing[position] = {"Code": _INVALID, "Message": error.response["Error"]["Message"]}
        return failing

    async def _squeeze(self) -> bool:
        """Share out the room, so that the largest rows give up the most. Returns False the second time."""
        if self._squeezed:
            return False
        self._squeezed, left = True, _ROOM
        for done, write in enumerate(sorted(self._writes, key=lambda write: write.size)):
            share = left // (len(self._writes) - done)
            left -= min(share, write.size)
            await write.squeeze(share)
        return True

    async def _doomed(self, failing: dict[int, Params]) -> dict[int, Params]:
        """Checks that never hold, in the place of the failing actions: DynamoDB has the others' reasons."""
        checks = {}
        for position in failing:
            write = self._writes[position]
            check = write.calls.request(Key=await write.key())
            marker = check.name(MARKER)
            check.require(f"attribute_exists({marker}) AND attribute_not_exists({marker})")
            checks[position] = {"ConditionCheck": check.finished()}
        return checks

    def _request(self, instead: dict[int, Params] | None = None) -> Params:
        actions = [
            (instead or {}).get(position) or {kind: write.params()}
            for position, (kind, write) in enumerate(zip(self._kinds, self._writes, strict=True))
        ] + self._added
        return self._params | {"TransactItems": actions, _TOKEN: self._token or secrets.token_hex(16)}

    async def _may_do_better(self, error: Any, failing: dict[int, Params]) -> bool:
        """Take in a refusal. If it is the user's to see, it is put into the user's terms."""
        code = code_of(error)
        if code == MISMATCH and self._token and self._token_was_cancelled:
            # The token went with an attempt of this call's that was cancelled. A repeat derives the same one.
            self._token, self._token_was_cancelled = checksum(self._token.encode())[:36], False
            return True
        if code == "ValidationException":
            if "4 MB" in str(error) or "4MB" in str(error):
                return await self._squeeze()
            return any([await write.reconsider(str(error)) for write in self._writes])
        if code != CANCELLED:
            return False
        self._token_was_cancelled = True
        reasons, again = error.response.get("CancellationReasons", []), False
        # If the receipt alone stood in the way, a repeat of this call is under way.
        if self._added and reasons and reasons.pop().get("Code") != "None":
            again = all(reason.get("Code") == "None" for reason in reasons)
        for position, (write, reason) in enumerate(zip(self._writes, reasons, strict=False)):
            if position in failing:
                reasons[position] = failing[position]
            elif reason.get("Code") == _FAILED:
                again |= not await write.learn(reason.get("Item", {} if write.asks_for_row else None))
            elif reason.get("Code") == _INVALID:
                again |= await write.reconsider(reason.get("Message", ""))
        if again:
            return True
        for write, reason in zip(self._writes, reasons, strict=False):
            if reason.get("Code") == _FAILED:
                await write.explain_failure(reason)
        if self._added or any(reason["Code"] == _INVALID for reason in failing.values()):
            codes = ", ".join(reason["Code"] for reason in reasons)
            message = (
                f"Transaction cancelled, please refer cancellation reasons for specific reasons [{codes}]"
            )
            raise refusal(
                self._calls.store.client, _OPERATION, CANCELLED, message, CancellationReasons=reasons
            )
        return False
