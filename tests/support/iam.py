"""IAM, for a `Proxy`: what each request needs, by AWS's Service Authorization Reference, and whether its role has it.

A process gives its role's name as its access key. A call that is not known here needs an action of its own name,
which no role has, so a first multipart upload fails the test and is not let through unseen.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree import ElementTree

from tests.support.emulators import REGION
from tests.support.proxy import Forward, Reply, Request
from tests.support.stacks import ACCOUNT


class Need(NamedTuple):
    action: str
    resource: str
    context: tuple[tuple[str, str], ...] = ()


class Iam:
    def __init__(self):
        self.statements: dict[str, list[dict]] = {}
        """By role."""
        self.used: dict[str, set[str]] = defaultdict(set)
        self.denied: set[tuple[str, Need]] = set()

    def __call__(self, request: Request, forward: Forward) -> Reply:
        if agent := re.fullmatch(r"/agent/([^/]+)/([^/]+)/task-protection/v1/state", request.path):
            role, reply = agent[2], Reply.of({"protection": request.json()})
            needs = [Need("ecs:UpdateTaskProtection", _arn("ecs", f"task/{agent[1]}/0123456789abcdef"))]
        else:
            role, _, _, service = re.search(r"Credential=(\S+)", request.headers["authorization"])[1].split(
                "/"
            )[:4]
            reply = forward(request)  # First, since what is needed can depend on the answer.
            needs = list(_NEEDS[service](request, reply))
        return reply if all(self._allows(role, need) for need in needs) else Reply.error("AccessDenied", 403)

    def _allows(self, role: str, need: Need) -> bool:
        if allowed := any(_covers(statement, need) for statement in self.statements[role]):
            self.used[role].add(need.action)
        else:
            self.denied.add((role, need))
        return allowed

    def granted(self, role: str) -> set[str]:
        return {action for statement in self.statements[role] for action in statement["Action"]}


def _covers(statement: dict, need: Need) -> bool:
    """The template has only Allow statements, and only conditions that match a value against patterns."""
    assert statement["Effect"] == "Allow"
    conditions = [each for test in statement.get("Condition", {}).values() for each in test.items()]
    return (
        need.action in statement["Action"]
        and _fits(need.resource, statement["Resource"])
        and all(_fits(dict(need.context).get(key, ""), patterns) for key, patterns in conditions)
    )


def _fits(value: str, patterns: str | list[str]) -> bool:
    return any(fnmatchcase(value, each) for each in ([patterns] if isinstance(patterns, str) else patterns))


def _arn(service: str, name: str) -> str:
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{name}"


def _sqs(request: Request, _: Reply) -> Iterator[Need]:
    body = request.json()
    queue = body.get("QueueName") or body.get("QueueUrl", "").rpartition("/")[2]
    yield Need(f"sqs:{request.operation.removesuffix('Batch')}", _arn("sqs", queue))


def _sns(request: Request, _: Reply) -> Iterator[Need]:
    form = parse_qs(request.body.decode())
    topic = form["TopicArn"][0] if "TopicArn" in form else form["SubscriptionArn"][0].rpartition(":")[0]
    yield Need(action := f"sns:{request.operation.removesuffix('Batch')}", topic)
    if action == "sns:Publish":  # SNS uses the topic's key in the publisher's name.
        for use in ("kms:GenerateDataKey", "kms:Decrypt"):
            yield Need(use, _arn("kms", "key/0123"), (("kms:ResourceAliases", "alias/aws/sns"),))


def _dynamodb(request: Request, _: Reply) -> Iterator[Need]:
    body = request.json()
    if actions := body.get("TransactItems"):  # Each needs what it would need alone.
        for [(kind, action)] in map(dict.items, actions):
            yield Need(f"dynamodb:{kind}Item", _arn("dynamodb", f"table/{action['TableName']}"))
        return
    for table in body.get("RequestItems") or [body.get("TableName")]:
        yield Need(f"dynamodb:{request.operation}", _arn("dynamodb", f"table/{table}"))


def _s3(request: Request, reply: Reply) -> Iterator[Need]:
    place = f"arn:aws:s3:::{unquote(urlsplit(request.path).path).strip('/')}"
    if request.operation == "DeleteObjects":
        for key in ElementTree.fromstring(request.body).iterfind(".//{*}Key"):
            yield Need("s3:DeleteObject", f"{place}/{key.text}")
    else:
        yield Need(f"s3:{request.operation.replace('HeadObject', 'GetObject')}", place)
    if reply.status == 404:  # Otherwise it would have been 403.
        yield Need("s3:ListBucket", place.partition("/")[0])


def _ecs(request: Request, _: Reply) -> Iterator[Need]:
    body = request.json()
    for service in body.get("services") or [body["service"]]:
        yield Need(f"ecs:{request.operation}", _arn("ecs", f"service/{body['cluster']}/{service}"))


def _lambda(request: Request, reply: Reply) -> Iterator[Need]:
    url = urlsplit(request.path)
    match request.method, url.path.strip("/").split("/")[1:]:
        case verb, ["functions", function, "provisioned-concurrency"]:
            alias = _arn("lambda", f"function:{function}:{parse_qs(url.query)['Qualifier'][0]}")
            yield Need(f"lambda:{verb.title()}ProvisionedConcurrencyConfig", alias)
        case "GET", ["event-source-mappings"]:
            yield Need("lambda:ListEventSourceMappings", "*")
        case "PUT", ["event-source-mappings", id]:
            context = (("lambda:FunctionArn", reply.json()["FunctionArn"]),)
            yield Need(
                "lambda:UpdateEventSourceMapping", _arn("lambda", f"event-source-mapping:{id}"), context
            )
        case _:
            yield Need(f"lambda:{request.method} {url.path}", "*")


def _secretsmanager(request: Request, reply: Reply) -> Iterator[Need]:
    yield Need(f"secretsmanager:{request.operation}", reply.json()["ARN"])


def _ssm(request: Request, _: Reply) -> Iterator[Need]:
    yield Need(f"ssm:{request.operation}", _arn("ssm", f"parameter/{request.json()['Name'].lstrip('/')}"))


def _sts(request: Request, _: Reply) -> Iterator[Need]:
    if request.operation != "GetCallerIdentity":  # Anybody may.
        yield Need(f"sts:{request.operation}", "*")


_NEEDS = {
    need.__name__.lstrip("_"): need
    for need in (_sqs, _sns, _dynamodb, _s3, _ecs, _lambda, _secretsmanager, _ssm, _sts)
}
