"""The JSON files hold rows and objects as releases wrote them. They are never to be regenerated."""

import json
import time
from base64 import b64decode
from decimal import Decimal
from pathlib import Path

import pytest
from boto3.dynamodb.types import Binary

from fanline.items import ItemError
from fanline.items._clients.forms import from_wire
from fanline.items._expressions.values import same
from tests.items.rig import EAGER, KB, KEY


def load(name):
    def with_bytes(found):
        if "BS" in found:
            return {"BS": list(map(b64decode, found["BS"]))}
        return {"B": b64decode(found["B"])} if "B" in found else found

    return json.loads(Path(__file__).with_name(f"{name}.json").read_text(), object_hook=with_bytes)


def store(table, rows):
    for row in rows:
        table.put_item(Item=from_wire(row))


SAMPLES = {name: load(name) for name in ("format-1", "format-2")}
ROWS = load("format-2-rows")
WRITTEN = 1_800_000_000
"""When the flags and the receipt of format 2 were written."""
DOCUMENT = {
    "scalars": ["é語😀", Decimal("-1.5"), Binary(b"\0\xff"), True, None],
    "sets": [{"a"}, {Decimal(1)}, {Binary(b"b")}],
    "long": ["語" * 70 * KB, Binary(b"\1" * 70 * KB)],
}


@pytest.mark.parametrize(
    ("format", "name"), [(format, name) for format in SAMPLES for name in SAMPLES[format]]
)
def test_items_stored_in_each_format_still_open(rig, format, name):
    sample = SAMPLES[format][name]
    plain = rig.create({"id": next(iter(sample["key"]["id"]))})
    store(plain, sample["rows"])
    rig.s3.create_bucket(Bucket=format)
    for key, body in sample["objects"].items():
        rig.s3.put_object(Bucket=format, Key=key, Body=body["B"])
    key = from_wire(sample["key"])
    assert same(rig.large(plain).get_item(Key=key)["Item"], key | {"stays": "here", "document": DOCUMENT})


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("uncompressed", {"text": "x" * 1100}), ("unlisted names", {f"{n:0200}": n for n in range(30)})],
)
def test_a_stored_item_opens_without_a_codec_or_a_list_of_names(rig, name, attributes):
    store(rig.plain, ROWS[name])
    assert rig.read() == KEY | attributes


def test_a_stored_flag_still_leads_to_the_pieces_of_an_item_that_has_gone(rig, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: WRITTEN + 400)
    store(rig.plain, SAMPLES["format-2"]["split-S"]["rows"])
    rig.plain.put_item(Item=KEY)
    with rig.large().batch_writer() as batch:
        batch.put_item(Item={"id": "b"})
    assert sorted(row["id"] for row in rig.rows()) == ["a", "b"]


def test_a_stored_claim_is_still_collected(rig):
    store(rig.plain, ROWS["claim"])
    assert [garbage.rows for garbage in rig.large().collect_garbage()] == [1]
    assert rig.rows() == []


def test_a_stored_receipt_still_keeps_its_transaction_from_applying_twice(rig, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: WRITTEN + 60)
    table = rig.create(TableName="format-2")  # A receipt's digest covers the table's name.
    store(table, ROWS["receipt"])
    put = {"TableName": table.name, "Item": KEY | {"text": "x" * 1100}}
    client = rig.large(table, **EAGER).meta.client
    client.transact_write_items(TransactItems=[{"Put": put}], ClientRequestToken="first")
    assert "Item" not in table.get_item(Key=KEY)


def test_an_item_from_a_later_release_asks_for_an_upgrade(rig):
    rig.large(**EAGER).put_item(Item=KEY | {"text": "x" * 2 * KB})
    (head,) = rig.rows()
    head["_fanline"]["manifest"] = '{"format": 3}'
    rig.plain.put_item(Item=head)
    with pytest.raises(ItemError, match=r"format 3.*upgrade fanline"):
        rig.read()


def test_a_head_in_format_1_can_be_updated_and_a_plain_clients_change_to_it_is_noticed(rig):
    sample = next(
        sample
        for sample in SAMPLES["format-1"].values()
        if "S" in sample["key"]["id"] and not sample["objects"]
    )
    key, table = from_wire(sample["key"]), rig.large()
    store(rig.plain, sample["rows"])
    document = {"ExpressionAttributeNames": {"#d": "document"}, "Key": key}
    rig.plain.update_item(UpdateExpression="SET #d = stays", **document)
    with pytest.raises(ItemError, match="has changed 'document'"):
        rig.read(key)
    rig.plain.update_item(UpdateExpression="REMOVE #d", **document)
    table.update_item(UpdateExpression="SET again = #d", **document)
    assert same(rig.read(key), key | {"stays": "here", "document": DOCUMENT, "again": DOCUMENT})


def test_a_plain_clients_removal_is_noticed_among_more_moved_names_than_a_manifest_lists(rig):
    table, item = rig.large(**EAGER), KEY | {f"attribute{n}": "x" * 50 for n in range(400)}
    table.put_item(Item=item)
    table.update_item(Key=KEY, UpdateExpression="SET attribute1 = id")
    assert rig.read() == item | {"attribute1": "a"}
    rig.plain.update_item(Key=KEY, UpdateExpression="REMOVE attribute100")
    for how in ({}, {"ProjectionExpression": "attribute100"}):
        with pytest.raises(ItemError, match="has changed 'attribute100',"):
            table.get_item(Key=KEY, **how)
    assert table.get_item(Key=KEY, ProjectionExpression="attribute101")["Item"] == {"attribute101": "x" * 50}


def test_a_head_in_format_1_can_be_updated_however_many_stubs_it_lacks(rig):
    table, item = rig.large(**EAGER), KEY | {f"a{n}": "x" * 50 for n in range(200)}
    table.put_item(Item=item)
    (head,) = rig.rows()
    head["_fanline"]["manifest"] = head["_fanline"]["manifest"].replace('"format":2', '"format":1')
    rig.plain.put_item(Item={name: value for name, value in head.items() if not isinstance(value, set)})
    table.update_item(Key=KEY, UpdateExpression="REMOVE a100")
    del item["a100"]
    assert rig.read() == item


def test_an_item_whose_names_alone_fill_a_row_is_stored_without_stubs(rig):
    item = KEY | {f"{n:0200}": n for n in range(5000)}
    rig.large().put_item(Item=item)
    assert rig.read() == item
