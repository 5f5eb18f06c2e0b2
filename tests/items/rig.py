"""A fresh table and bucket on the emulators, reached directly or through fault-injecting proxies."""

import random
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from decimal import Decimal
from functools import cache
from typing import Any

import boto3
from botocore.config import Config

from fanline.items import LargeTable, attach
from tests.support.emulators import REGION
from tests.support.proxy import Proxy

KB = 1024
MB = KB * KB
KEY = {"id": "a"}
# With this threshold, an item of a few KB takes every path that a huge one does.
EAGER = {"threshold": KB}
_SESSION = boto3.Session("testing", "testing", region_name=REGION)


def noise(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def pages(call: Any, **params: Any) -> Iterator[dict]:
    while True:
        yield (page := call(**params))
        if "LastEvaluatedKey" not in page:
            return
        params["ExclusiveStartKey"] = page["LastEvaluatedKey"]


def everything(call: Any, **params: Any) -> list[dict]:
    return [item for page in pages(call, **params) for item in page["Items"]]


def key_schema(*names: str) -> list[dict]:
    return [{"AttributeName": n, "KeyType": kind} for n, kind in zip(names, ["HASH", "RANGE"], strict=False)]


def connect(dynamodb: str, s3: str, attempts: int = 3) -> tuple[Any, Any]:
    config = Config(retries={"mode": "standard", "total_max_attempts": attempts}, max_pool_connections=64)
    return (
        _SESSION.resource("dynamodb", endpoint_url=dynamodb, config=config),
        _SESSION.client("s3", endpoint_url=s3, config=config),
    )


_direct = cache(connect)


class Rig(ExitStack):
    def __init__(self, dynamodb: str, s3: str):
        super().__init__()
        self.endpoints = (dynamodb, s3)
        self.dynamodb, self.s3 = _direct(dynamodb, s3)
        self.bucket = f"items-{uuid.uuid4().hex}"
        self.s3.create_bucket(Bucket=self.bucket)
        self.plain = self.create()

    def create(
        self, keys: dict[str, str] | None = None, others: dict[str, str] | None = None, **more: Any
    ) -> Any:
        keys = keys or {"id": "S"}
        table = self.dynamodb.create_table(
            KeySchema=key_schema(*keys),
            AttributeDefinitions=[
                {"AttributeName": name, "AttributeType": kind}
                for name, kind in (keys | (others or {})).items()
            ],
            BillingMode="PAY_PER_REQUEST",
            **{"TableName": f"items-{uuid.uuid4().hex}"} | more,
        )
        table.meta.client.get_waiter("table_exists").wait(TableName=table.name, WaiterConfig={"Delay": 0.005})
        self.callback(table.delete)
        return table

    def large(self, table: Any = None, **options: Any) -> LargeTable:
        return LargeTable(table or self.plain, **{"bucket": self.bucket, "s3": self.s3} | options)

    def client(self, *, proxied: bool = False, **options: Any) -> Any:
        """An attached low-level client."""
        if proxied:
            self.proxy = self.enter_context(Proxy(self.endpoints[0]))
        client = _SESSION.client(
            "dynamodb", endpoint_url=self.proxy.endpoint if proxied else self.endpoints[0]
        )
        return attach(client, **{"bucket": self.bucket, "s3": self.s3} | options)

    def proxied(self, attempts: int = 3, **options: Any) -> LargeTable:
        """A table whose calls pass through `self.proxy` and `self.s3_proxy`."""
        self.proxy, self.s3_proxy = (self.enter_context(Proxy(endpoint)) for endpoint in self.endpoints)
        dynamodb, s3 = connect(self.proxy.endpoint, self.s3_proxy.endpoint, attempts)
        return self.large(dynamodb.Table(self.plain.name), s3=s3, **options)

    def read(self, key: dict = KEY) -> dict | None:
        return self.large().get_item(Key=key, ConsistentRead=True).get("Item")

    def rows(self, table: Any = None) -> list[dict]:
        """Every row as it is stored, but for the table's flag."""
        return [row for row in everything((table or self.plain).scan) if not is_flag(row)]

    def objects(self) -> list[str]:
        return [entry["Key"] for entry in self.s3.list_objects_v2(Bucket=self.bucket).get("Contents", ())]

    def stored(self) -> int:
        return len(self.rows()) + len(self.objects())

    def holds_only(self, table: LargeTable, item: dict | None) -> bool:
        """Whether the item reads back, and nothing else is stored."""
        return self.read() == item and self.stored() == (1 + table.explain(item).pieces if item else 0)


def is_flag(row: dict) -> bool:
    return isinstance(row.get("_fanline"), Decimal)


def is_commit(request: Any) -> bool:
    """Whether a proxied request writes the head of the item `KEY`."""
    if request.operation == "TransactWriteItems":
        return True
    if request.operation not in ("PutItem", "UpdateItem"):
        return False
    body = request.json()
    return (body.get("Item") or body["Key"])["id"] == {"S": KEY["id"]}
