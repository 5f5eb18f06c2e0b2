"""What every function and task has: a role, a log group and an environment."""

from collections.abc import Sequence

from fanline.deploy import secrets
from fanline.deploy.project import Project
from fanline.deploy.template import access
from fanline.deploy.template.document import Document, Json, att, logical, policy, ref
from fanline.deploy.template.messaging import subscription_id

SWEEPER, CONTROLLER = "#sweeper", "#controller"
"""No worker or service can have these names."""
LOG_DAYS = 30


def add_own_role(
    document: Document,
    project: Project,
    name: str,
    service: str,
    rights: list[Json],
    policies: Sequence[Json],
) -> Json:
    """The one that a process runs as. A topic drops what has no subscriber, so the role waits for the
    subscriptions to its outputs: the process then starts after them, and is deleted before them. It also waits for
    its own filters, or new code would take what is queued under an old one for a newer version's.
    """
    outputs = project.outputs(name)
    subscriptions = [
        subscription_id(queue.worker, feed.topic)
        for queue in project.queues.values()
        for feed in queue.feeds
        if feed.topic in outputs or (queue.worker == name and feed.filter_policy)
    ]
    rights = (
        rights
        + access.secret_reader(project, name)
        + access.key_user(project)
        + access.mounter(project, name)
    )
    return add_role(document, project, logical(name, "role"), service, rights, policies, subscriptions)


def add_role(
    document: Document,
    project: Project,
    id: str,
    service: str,
    statements: list[Json],
    policies: Sequence[Json] = (),
    after: Sequence[str] = (),
) -> Json:
    trust = {
        "Effect": "Allow",
        "Principal": {"Service": f"{service}.amazonaws.com"},
        "Action": "sts:AssumeRole",
    }
    properties = {
        "AssumeRolePolicyDocument": policy([trust]),
        "Policies": [{"PolicyName": "fanline", "PolicyDocument": policy(statements)}],
        "ManagedPolicyArns": list(policies) or None,
        "PermissionsBoundary": project.config.permissions_boundary,
    }
    return att(document.add(id, "IAM::Role", properties, after=after))


def add_logs(document: Document, project: Project, name: str) -> tuple[Json, list[Json]]:
    """Return the group, and the right to write to it."""
    group = f"/fanline/{project.layout.name}/{name.replace('#', '.')}"
    properties = {"LogGroupName": group, "RetentionInDays": LOG_DAYS, "KmsKeyId": project.config.kms_key}
    id = document.add(logical(name, "logs"), "Logs::LogGroup", properties, retain=True)
    return ref(id), access.allow("logs", "CreateLogStream PutLogEvents", [att(id)])


def environment(project: Project, name: str) -> dict[str, Json]:
    return {
        # Otherwise Fanline's servers would take every client for the load balancer.
        **({"FANLINE_WEB_PROXIES": "1"} if name in project.services else {}),
        **project.config.environment,
        **project.stand_ins(name),
        # The controller's own settings lack the variables that the deployment was given.
        **({"FANLINE_AWS_CLUSTER": project.cluster} if name == CONTROLLER and project.config.cluster else {}),
        **secrets.as_variable(project.secrets_for(name)),
        "FANLINE_URL": project.url,
        "AWS_ACCOUNT_ID": ref("AWS::AccountId"),
    }
