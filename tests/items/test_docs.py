import re
import shlex

import boto3

from fanline.cli.items import items
from tests.items.rig import key_schema
from tests.support.emulators import ROOT

NAMES = "getting-started", "compatibility", "running", "experiment"
PAGES = "".join((ROOT / f"docs/items/{name}.md").read_text() for name in NAMES)


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES, re.DOTALL)


def test_the_python_examples_run_in_order(rig, capsys):
    table = rig.dynamodb.create_table(
        TableName="documents",
        KeySchema=key_schema("id"),
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    rig.callback(table.delete)
    boto3.client("s3").create_bucket(Bucket="documents-overflow")
    exec("\n".join(blocks("python")), defined := {})
    assert [row["status"] for row in rig.rows(table)] == ["read", "read"]
    key = {"id": {"S": "archived"}}
    head = boto3.client("dynamodb").get_item(TableName="documents", Key=key)["Item"]
    capsys.readouterr()
    record = {"tableName": "documents", "dynamodb": {"Keys": key, "NewImage": head}}
    defined["handler"]({"Records": [record]}, None)
    assert capsys.readouterr().out == "{'S': 'archived'}\n"


def test_the_commands_parse():
    lines = [shlex.split(line) for block in blocks("sh") for line in block.splitlines()]
    commands = [items.parse_args(words[2:], exit_on_error=False)[0].__name__ for words in lines]
    assert commands == ["gc", "bench", "bench"]
