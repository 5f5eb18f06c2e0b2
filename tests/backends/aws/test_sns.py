"""Batches on their way to SNS."""

import asyncio
from urllib.parse import parse_qsl

from fanline.backends.aws.client import service
from fanline.testing.suite.tools import message, take
from tests.support.proxy import Reply


def test_the_loop_turns_between_the_big_batches_of_one_publish(cloud, monkeypatch):
    form, encoded, unbroken = service._form, [], []

    def watched(fields):
        if fields["Action"] == "PublishBatch":
            unbroken.append(fields)
            encoded.append(len(unbroken))
            asyncio.get_running_loop().call_soon(unbroken.clear)
        return form(fields)

    async def scenario(backend):
        await backend.broker.publish([message(letter * 100_000) for letter in "abcdef"])
        await take(backend, 6)

    monkeypatch.setattr(service, "_form", watched)
    cloud.play(scenario)
    assert encoded == [1, 1, 1]


def test_a_failed_entry_whose_error_mentions_a_message_id_is_still_sent_again(cloud):
    sent = []
    reply = b"""<PublishBatchResponse xmlns="urn:sns"><PublishBatchResult>
        <Successful><member><Id>1</Id><MessageId>m</MessageId></member></Successful>
        <Failed><member><Id>2</Id><Code>InternalError</Code><SenderFault>false</SenderFault>
            <Message>no &lt;MessageId&gt;</Message></member></Failed>
    </PublishBatchResult></PublishBatchResponse>"""

    def fail_the_second(request, forward):
        if request.operation != "PublishBatch":
            return forward(request)
        sent.append([text for name, text in parse_qsl(request.body.decode()) if name.endswith(".Message")])
        return forward(request) if sent[1:] else Reply(body=reply)

    cloud.proxy.hook = fail_the_second
    cloud.play(lambda backend: backend.broker.publish([message(1), message(2)]))
    assert sent == [["1", "2"], ["2"]]
