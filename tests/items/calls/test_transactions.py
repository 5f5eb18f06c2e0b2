import pytest
from boto3.dynamodb.conditions import Attr
from botocore.exceptions import ClientError

from tests.items.model import wire
from tests.items.rig import EAGER, KB, KEY, is_commit, noise
from tests.support.proxy import Reply

OLD = KEY | {"n": 1, "body": "old" * KB}
NEW = KEY | {"n": 2, "body": "new" * KB}


def transact(table, *actions, **params):
    items = [{kind: {"TableName": table.name} | given} for kind, given in actions]
    return table.meta.client.transact_write_items(TransactItems=items, **params)


def update(text, key=KEY, **values):
    given = {"ExpressionAttributeValues": {f":{name}": values[name] for name in values}} if values else {}
    return "Update", {"Key": key, "UpdateExpression": text} | given


def test_a_transaction_removes_and_appends_to_moved_attributes(rig):
    table, msgs = rig.large(), [noise(60 * KB, n) for n in range(10)]
    table.put_item(Item=KEY | {"pii": noise(600 * KB), "msgs": msgs})
    transact(table, update("REMOVE pii"))
    transact(table, update("SET msgs = list_append(if_not_exists(msgs, :e), :m)", e=[], m=["more"]))
    assert rig.holds_only(table, KEY | {"msgs": [*msgs, "more"]})


def test_an_item_outgrows_the_limit_inside_a_transaction(rig):
    table = rig.large()
    table.put_item(Item=KEY | {"a": noise(300 * KB)})
    transact(table, update("SET b = :b", b=noise(300 * KB, 1)))
    assert rig.holds_only(table, KEY | {"a": noise(300 * KB), "b": noise(300 * KB, 1)})


def test_items_of_more_than_4_mb_in_all_commit_together(rig):
    table, items = rig.large(), [{"id": f"{n:02}", "data": noise(380 * KB, n)} for n in range(12)]
    transact(table, *(("Put", {"Item": item}) for item in items))
    assert [rig.read({"id": item["id"]}) for item in items] == items


def test_a_failed_condition_in_one_table_leaves_nothing_in_another(rig):
    table, other = rig.large(strategy="s3", **EAGER), rig.create()
    table.put_item(Item=OLD)
    check = {"TableName": other.name, "Key": KEY, "ConditionExpression": Attr("id").exists()}
    with pytest.raises(table.meta.client.exceptions.TransactionCanceledException) as refused:
        transact(table, ("Put", {"Item": NEW}), ("ConditionCheck", check))
    reasons = refused.value.response["CancellationReasons"]
    assert [reason["Code"] for reason in reasons] == ["None", "ConditionalCheckFailed"]
    assert rig.holds_only(table, OLD)
    other.put_item(Item=KEY)
    reply = transact(table, ("Put", {"Item": NEW}), ("ConditionCheck", check), ReturnConsumedCapacity="TOTAL")
    assert {report["TableName"] for report in reply["ConsumedCapacity"]} == {table.name, other.name}
    assert rig.holds_only(table, NEW)


def test_an_update_that_does_not_suit_a_moved_attribute_cancels_the_transaction(rig):
    table = rig.large(**EAGER)
    table.put_item(Item=OLD)
    with pytest.raises(ClientError, match=r"TransactionCanceledException.*\[None, ValidationError\]"):
        transact(table, ("Put", {"Item": {"id": "b"}}), update("ADD body :one", one=1))
    assert rig.holds_only(table, OLD)


def test_a_check_of_a_moved_attribute_is_judged_again_if_the_item_changes_before_the_commit(rig):
    table, rival = rig.proxied(strategy="split", **EAGER), rig.large(strategy="split", **EAGER)
    rival.put_item(Item=OLD)

    def overtake(request, forward):
        if is_commit(request) and b"version" in request.body:
            rig.proxy.hook = None
            rival.put_item(Item=NEW)
        return forward(request)

    rig.proxy.hook = overtake
    check = {"Key": KEY, "ConditionExpression": Attr("body").eq("old" * KB)}
    with pytest.raises(ClientError, match="TransactionCanceled"):
        transact(table, ("ConditionCheck", check), ("Put", {"Item": NEW | {"id": "b"}}))
    assert rig.holds_only(table, NEW)


@pytest.mark.parametrize("fate", ["lost", "landed", "landed and replaced"])
def test_a_transaction_whose_reply_is_lost_applies_once(rig, fate):
    table = rig.proxied(strategy="split", **EAGER)

    def hang_up(request, forward):
        if not is_commit(request):
            return forward(request)
        rig.proxy.hook = None
        if fate != "lost":
            forward(request)
        if "replaced" in fate:
            rig.large().delete_item(Key=KEY)
        return None

    rig.proxy.hook = hang_up
    transact(table, ("Put", {"Item": NEW}), update("ADD n :one", {"id": "count"}, one=1))
    assert table.delete_item(Key={"id": "count"}, ReturnValues="ALL_OLD")["Attributes"]["n"] == 1
    assert rig.holds_only(table, None if "replaced" in fate else NEW)


@pytest.mark.parametrize("remembers_cancelled", [False, True])
def test_a_transaction_that_any_client_repeats_with_its_token_applies_once(rig, remembers_cancelled):
    table, first = rig.proxied(strategy="split", **EAGER), {}
    table.put_item(Item=OLD)

    def strict(request, forward):
        if (
            is_commit(request)
            and first.setdefault(request.json()["ClientRequestToken"], request.body) != request.body
        ):
            return Reply.error("IdempotentParameterMismatchException")
        return forward(request)

    rig.proxy.hook = strict if remembers_cancelled else None
    token = table.name[-32:]
    change = update("ADD n :one REMOVE body", one=1)
    transact(table, change, ClientRequestToken=token)
    transact(rig.large(table.table, **EAGER), change, ClientRequestToken=token)
    transact(table, change, ClientRequestToken=token)
    table.collect_garbage(grace=0)
    assert rig.holds_only(table, KEY | {"n": 2})


def test_a_read_transaction_whose_pieces_vanish_takes_a_new_snapshot_of_every_item(rig):
    table, rival = rig.proxied(), rig.large(strategy="s3", **EAGER)

    def write(item):
        transact(rival, ("Put", {"Item": {"id": "b", "n": item["n"]}}), ("Put", {"Item": item}))

    def overtake(request, forward):
        rig.s3_proxy.hook = None
        write(NEW)
        return forward(request)

    write(OLD)
    rig.s3_proxy.hook = overtake
    gets = [{"Get": {"TableName": table.name, "Key": {"id": name}}} for name in "ba"]
    found = table.meta.client.transact_get_items(TransactItems=gets)["Responses"]
    assert found == [{"Item": {"id": "b", "n": 2}}, {"Item": NEW}]


def test_a_transaction_whose_own_condition_fails_on_a_missing_item_makes_one_request(rig):
    table = rig.proxied()
    with pytest.raises(ClientError, match="TransactionCanceled"):
        transact(table, ("Delete", {"Key": KEY, "ConditionExpression": Attr("id").exists()}))
    assert rig.proxy.calls == {"TransactWriteItems": 1}


@pytest.mark.parametrize("wired", [False, True])
def test_a_repeated_large_put_succeeds_though_its_condition_now_fails_and_another_is_refused(rig, wired):
    table = rig.large(strategy="split", **EAGER)
    client, form = (rig.client(strategy="split", **EAGER), wire) if wired else (table.meta.client, dict)

    def create(item, token=table.name[-32:]):
        put = {"TableName": table.name, "Item": form(item), "ConditionExpression": "attribute_not_exists(id)"}
        client.transact_write_items(TransactItems=[{"Put": put}], ClientRequestToken=token)

    create(OLD)
    table.put_item(Item=NEW)
    create(dict(reversed(OLD.items())))
    with pytest.raises(client.exceptions.IdempotentParameterMismatchException):
        create(NEW)
    with pytest.raises(ClientError, match=r"\[ConditionalCheckFailed\]") as refused:
        create(OLD, table.name[-30:])
    assert len(refused.value.response["CancellationReasons"]) == 1
    assert table.scan()["Items"] == [NEW]
    table.collect_garbage(grace=0)
    assert rig.holds_only(table, NEW)


def test_a_transaction_that_its_own_repeat_overtakes_applies_once(rig):
    table, rival = rig.proxied(**EAGER), rig.large(**EAGER)
    rival.put_item(Item=OLD)
    change, token = update("ADD n :one SET copied = body", one=1), table.name[-32:]

    def overtake(request, forward):
        if is_commit(request) and b"version" in request.body:
            rig.proxy.hook = None
            transact(rival, change, ClientRequestToken=token)
        return forward(request)

    rig.proxy.hook = overtake
    transact(table, change, ClientRequestToken=token)
    assert rig.read()["n"] == 2


def test_a_token_leaves_room_for_100_actions(rig):
    table = rig.large(**EAGER)
    others = [("Put", {"Item": {"id": str(n)}}) for n in range(99)]
    transact(table, ("Put", {"Item": OLD}), *others, ClientRequestToken=table.name[-32:])
    assert (rig.read(), rig.stored()) == (OLD, 100)
