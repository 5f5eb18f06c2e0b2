"""What each process may do, as IAM statements."""

import re
from collections.abc import Iterable, Sequence

from fanline.backends.aws.layout import Existing, Queue
from fanline.backends.aws.settings import listed
from fanline.deploy import secrets
from fanline.deploy.project import Project
from fanline.deploy.template.document import Json, arn, att, ref, sub
from fanline.deploy.template.messaging import (
    BUCKET,
    TABLE,
    TOPIC_KEY,
    dead_id,
    existing_arn,
    own_ids,
    sources,
    topic_id,
)
from fanline.deploy.volumes import Volume
from fanline.fleets import Ecs, Lambda

LOOK = "GetQueueUrl GetQueueAttributes"
PEEK = "ReceiveMessage ChangeMessageVisibility"
ROWS = "BatchGetItem Query PutItem DeleteItem BatchWriteItem"
COUNTERS = "UpdateItem GetItem"
_OBJECTS = sub(f"${{{BUCKET}.Arn}}/*")


def allow(service: str, actions: str, resources: Sequence[Json], condition: Json = None) -> list[Json]:
    """No statement at all for no resources."""
    statement = {
        "Effect": "Allow",
        "Action": [f"{service}:{action}" for action in actions.split()],
        "Resource": [resource for at, resource in enumerate(resources) if resource not in resources[:at]],
    }
    return [statement | ({"Condition": condition} if condition else {})] if resources else []


def worker(project: Project, name: str) -> list[Json]:
    is_join, is_task = bool(project.app.workers[name].join), isinstance(project.fleets[name], Ecs)
    tasks = [arn("ecs", f"task/{project.cluster}/*")] if is_task else []
    filtered = [ref(topic_id(feed.topic)) for feed in project.queues[name].feeds if feed.filter_policy]
    return [
        *allow("sqs", f"{LOOK} {PEEK} DeleteMessage", sources(project.queues[name])),
        # To tell a message that was queued before its filter was narrowed from one that is for other code.
        *allow("sns", "ListSubscriptionsByTopic GetSubscriptionAttributes", filtered),
        *allow("sqs", "GetQueueUrl SendMessage", [*_own([project.queues[name]]), att(dead_id(name))]),
        *_publisher(project, name),
        # Any message may be in a burst, which the table records, or be too big to travel without the bucket.
        *_table(f"{ROWS} {COUNTERS}"),
        # A join clears its members' payloads, and a task sweeps.
        *_blobs(project, "PutObject DeleteObject" if is_join or is_task else "PutObject"),
        *allow("ecs", "GetTaskProtection UpdateTaskProtection", tasks),
    ]


def sweeper(project: Project) -> list[Json]:
    joins = [queue for name, queue in project.queues.items() if project.app.workers[name].join]
    return [
        *allow("sqs", "SendMessage", _own(project.queues.values())),
        # Counts lag, so before a join times out it polls the join's queue, and gives back what it finds.
        *allow("sqs", f"{PEEK} DeleteMessage", [each for queue in joins for each in sources(queue)]),
        *_depths(project),
        *_table(ROWS),
        *_blobs(project, "PutObject DeleteObject"),
    ]


def controller(project: Project, services: Sequence[Json]) -> list[Json]:
    """`services` are the ARNs of those that it sizes."""
    names = [project.name(name) for name, fleet in project.steered.items() if isinstance(fleet, Lambda)]
    functions = [arn("lambda", f"function:{name}{alias}") for name in names for alias in ("", ":*")]
    provisioning = " ".join(f"{verb}ProvisionedConcurrencyConfig" for verb in ("Get", "Put", "Delete"))
    mappings = [arn("lambda", "event-source-mapping:*")] if names else []
    theirs = {"ArnLike": {"lambda:FunctionArn": functions}}
    return [
        *_depths(project),
        *_table("BatchGetItem Query PutItem BatchWriteItem"),
        *allow("ecs", "DescribeServices UpdateService", services),
        *allow("lambda", provisioning, functions),
        *allow("lambda", "ListEventSourceMappings", ["*"] if names else []),
        *allow("lambda", "UpdateEventSourceMapping", mappings, theirs),
    ]


def service(project: Project, name: str) -> list[Json]:
    """Only the dashboard reads messages: a server that faces phones has no business with dead letters."""
    common = [*_publisher(project, name), *_table(f"{ROWS} {COUNTERS}")]
    if not project.services[name].is_dashboard:
        return common + allow("s3", "PutObject", [_OBJECTS])
    dead = [att(dead_id(worker)) for worker in project.queues]
    redrives = not project.services[name].is_read_only
    return [
        *common,
        *_depths(project),
        *_blobs(project, "PutObject" if redrives else ""),
        *allow("sqs", f"{PEEK} DeleteMessage" if redrives else PEEK, dead),
        *allow("sqs", "SendMessage", _own(project.queues.values() if redrives else ())),
    ]


def image_puller(project: Project) -> list[Json]:
    """From any of this account's repositories, if the image is not yet known."""
    if found := re.match(r"(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.[^/]+/([^:@]+)", project.config.image or ""):
        repository = arn("ecr", f"repository/{found[3]}", found[2], found[1])
    else:
        repository = arn("ecr", "repository/*")
    pulling = "BatchGetImage GetDownloadUrlForLayer BatchCheckLayerAvailability"
    return allow("ecr", "GetAuthorizationToken", ["*"]) + allow("ecr", pulling, [repository])


def secret_reader(project: Project, name: str) -> list[Json]:
    stored, parameters = [], []
    for secret in project.secrets_for(name).values():
        place = secrets.locate(secret.source)
        if place.service == "ssm":
            path = place.name.removeprefix("/")
            parameters.append(place.name if place.region else arn("ssm", f"parameter/{path}"))
        elif place.region:  # Secrets Manager ends each ARN with six random characters, which may be left out.
            stored += [place.name, f"{place.name}-??????"]
        else:
            stored.append(arn("secretsmanager", f"secret:{place.name}-??????"))
    return allow("secretsmanager", "GetSecretValue", stored) + allow("ssm", "GetParameter", parameters)


def key_user(project: Project) -> list[Json]:
    """Only by way of AWS's services, since the key may protect other things too."""
    key = project.config.kms_key
    through = {"StringLike": {"kms:ViaService": sub("*.${AWS::Region}.amazonaws.com")}}
    return allow("kms", "GenerateDataKey Decrypt", [key] if key else [], through)


def mounter(project: Project, name: str) -> list[Json]:
    return [
        statement
        for volume in project.mounts(name).values()
        for statement in allow(
            "elasticfilesystem",
            "ClientMount" if volume.read_only else "ClientMount ClientWrite",
            [arn("elasticfilesystem", f"file-system/{volume.file_system}")],
            {"StringEquals": {"elasticfilesystem:AccessPointArn": access_point(volume)}},
        )
    ]


def access_point(volume: Volume) -> Json:
    return arn("elasticfilesystem", f"access-point/{volume.access_point}")


def _publisher(project: Project, name: str) -> list[Json]:
    own: list[Json] = []
    topics: list[Json] = []
    queues: list[Json] = []
    for topic in project.outputs(name):
        if topic not in project.app.existing:
            own.append(ref(topic_id(topic)))
        else:
            theirs = Existing.parse(project.app.existing[topic])
            (topics if theirs.service == "sns" else queues).append(existing_arn(theirs))
        # A filter on the body would drop a pointer to S3, so such a message goes straight to the queue.
        # So does an urgent one.
        queues += _own(
            queue
            for queue in project.queues.values()
            if any(feed.topic == topic and (feed.filter_policy or queue.high_name) for feed in queue.feeds)
        )
    key = {"ForAnyValue:StringEquals": {"kms:ResourceAliases": TOPIC_KEY}}
    return [
        *allow("sns", "Publish", own + topics),
        *allow("sns", "ListSubscriptionsByTopic GetSubscriptionAttributes", own),
        # A queue's tags say whether its messages are recorded, where this process does not declare its worker.
        *allow("sqs", "GetQueueUrl ListQueueTags", [arn("sqs", f"{project.layout.name}-*")] if own else []),
        *allow(
            "kms",
            "GenerateDataKey Decrypt",
            [arn("kms", "key/*")] if own and not project.config.kms_key else [],
            key,
        ),
        *allow("sqs", "GetQueueUrl SendMessage", queues),
    ]


def _own(queues: Iterable[Queue]) -> list[Json]:
    return [att(id) for queue in queues for id in own_ids(queue)]


def _depths(project: Project) -> list[Json]:
    theirs = [existing_arn(each) for queue in project.queues.values() for each in queue.reads.values()]
    # A pattern, since a list of a big app's queues would pass the size limit of a role's policies.
    return allow("sqs", LOOK, [arn("sqs", f"{project.layout.name}-*"), *theirs])


def _table(actions: str) -> list[Json]:
    return allow("dynamodb", actions, [att(TABLE)])


def _blobs(project: Project, writes: str) -> list[Json]:
    theirs = [sub(f"arn:${{AWS::Partition}}:s3:::{name}/*") for name in listed(project.config.buckets)]
    return [
        *allow("s3", f"GetObject {writes}", [_OBJECTS]),
        # Without it, S3 answers "denied" for a missing object.
        *allow("s3", "ListBucket", [att(BUCKET)]),
        *allow("s3", "GetObject", theirs),
    ]
