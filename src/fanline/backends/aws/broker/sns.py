"""The calls that Fanline makes on one SNS topic."""

from collections.abc import Sequence
from xml.etree import ElementTree

import msgspec

from fanline._util.tasks import together
from fanline.backends.aws.broker import wire
from fanline.backends.aws.client.account import Account
from fanline.backends.aws.client.errors import Fault
from fanline.backends.aws.client.service import Service
from fanline.filters import Policy

Entry = dict[str, str]

_UNCONFIRMED = Fault("InvalidReply", "the reply does not say that SNS took the message", is_theirs=True)


class SnsTopic:
    def __init__(self, account: Account, arn: str, *, is_ours: bool) -> None:
        *_, region, _, name = arn.split(":")
        self._arn = arn
        self._service = account.service("sns", region)
        self._subject = f'{"" if is_ours else "existing "}topic "{name}" in {region}'

    async def send(self, messages: Sequence[wire.Outgoing]) -> None:
        for batches in wire.rounds(messages, wire.SNS_LIMIT):
            await together(
                self._service.batch("PublishBatch", self._subject, list(map(_entry, batch)), self._publish)
                for batch in batches
            )

    async def subscriptions(self) -> list[tuple[str, str]]:
        """Each one's endpoint and ARN, whatever its protocol. One that is not yet confirmed has no real ARN."""
        members = await _members(
            self._service, "ListSubscriptionsByTopic", {"TopicArn": self._arn}, self._subject
        )
        return [
            (each.findtext("{*}Endpoint", ""), each.findtext("{*}SubscriptionArn", "")) for each in members
        ]

    async def delivery(self, subscription: str) -> tuple[bool, Policy | None]:
        """Whether it is raw, and its filter on the body."""
        request = {"SubscriptionArn": subscription}
        reply = await self._service.call("GetSubscriptionAttributes", request, self._subject)
        entries = ElementTree.fromstring(reply).iterfind(".//{*}entry")
        its = {each.findtext("{*}key"): each.findtext("{*}value") for each in entries}
        policy = its.get("FilterPolicy") if its.get("FilterPolicyScope") == "MessageBody" else None
        return its.get("RawMessageDelivery") == "true", msgspec.json.decode(policy) if policy else None

    async def _publish(self, entries: Sequence[Entry]) -> list[tuple[Entry, Fault]]:
        request = {"TopicArn": self._arn}
        for number, entry in enumerate(entries, 1):
            member = f"PublishBatchRequestEntries.member.{number}."
            request[f"{member}Id"] = str(number)
            for name, value in entry.items():
                request[member + name] = value
        reply = await self._service.call("PublishBatch", request, self._subject)
        if reply.count(b"<MessageId>") == len(entries):  # Only an entry that was taken has one.
            return []
        return [(entries[n - 1], fault) for n, fault in _faults(reply, len(entries)).items()]


def _faults(reply: bytes, count: int) -> dict[int, Fault]:
    """By each entry's number. One that the reply does not list, as in a proxy's page, is not known to be sent."""
    faults = dict.fromkeys(range(1, count + 1), _UNCONFIRMED)
    try:
        result = ElementTree.fromstring(reply)
    except ElementTree.ParseError:
        return faults
    for success in result.iterfind(".//{*}Successful/{*}member"):
        del faults[int(success.findtext("{*}Id", ""))]
    for failure in result.iterfind(".//{*}Failed/{*}member"):
        faults[int(failure.findtext("{*}Id", ""))] = Fault(
            failure.findtext("{*}Code", ""),
            failure.findtext("{*}Message", ""),
            failure.findtext("{*}SenderFault") != "true",
        )
    return faults


async def topics_named(account: Account, prefix: str) -> list[str]:
    """What follows the prefix in their names."""
    members = await _members(account.service("sns"), "ListTopics", {}, "this account")
    names = [each.findtext("{*}TopicArn", "").rpartition(":")[2] for each in members]
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


async def _members(
    service: Service, operation: str, request: Entry, subject: str
) -> list[ElementTree.Element]:
    found: list[ElementTree.Element] = []
    while True:
        page = ElementTree.fromstring(await service.call(operation, request, subject))
        found += page.iterfind(".//{*}member")
        if not (token := page.findtext(".//{*}NextToken")):
            return found
        request = request | {"NextToken": token}


def _entry(message: wire.Outgoing) -> Entry:
    entry = {"Message": message.body, **message.fields()}
    for number, (name, value) in enumerate(message.attributes.items(), 1):
        place = f"MessageAttributes.entry.{number}"
        entry[f"{place}.Name"] = name
        entry[f"{place}.Value.DataType"] = wire.data_type(name, value)
        entry[f"{place}.Value.StringValue"] = value
    return entry
