"""The settings and the contract of docs/backends/platform.md."""

import json
import re
from pathlib import Path

import pytest

from fanline import ConfigError, FanlineError, push
from fanline.deploy import checks, release
from fanline.deploy.checks import startup
from fanline.deploy.checks.policies import lets_in
from fanline.deploy.checks.rules import Finding
from fanline.deploy.checks.storage import lifecycle_problems
from fanline.deploy.project import Project
from fanline.deploy.stack import Stack
from fanline.deploy.template import build
from tests.deploy.test_deploy import Agreeable
from tests.deploy.test_template import ONE, Template

DOCS = Path(__file__).parents[2] / "docs/backends"
[SETTINGS] = re.findall(r"```toml\n(.*?)```", (DOCS / "platform.md").read_text(), re.DOTALL)
KEY = re.search(r'kms_key = "(.*)"', SETTINGS)[1]
MEDIA = """
    jobs = app.topic("jobs", dict, priorities=True)
    app.worker(jobs, name="transcode", fleet=Ecs())(print)
    app.worker(jobs, name="small", fleet=Lambda(volumes=["media"]))(print)
    app.worker(jobs, name="outside", fleet=Lambda(in_vpc=False))(print)
"""
API = '\n[aws.services.api]\ncommand = "serve"\nvolumes = ["media"]\n'


@pytest.fixture
def template(declare):
    return Template(build(declare(MEDIA, SETTINGS + API)))


def test_the_template_is_clean_and_everything_that_takes_tags_has_them(declare):
    from cfnlint.api import lint
    from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

    built = build(declare(MEDIA, SETTINGS.replace("[aws]", '[aws]\nsweeper = "ecs"') + API))
    assert lint(json.dumps(built), regions=["us-east-1"]) == []
    for id, resource in built["Resources"].items():
        schema = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", resource["Type"]).schema
        if "Tags" in schema["properties"]:
            assert {"Key": "team", "Value": "news"} in resource["Properties"].get("Tags", ()), id
    assert {"Key": "fanline:app", "Value": "prod-demo"} in Template(built).of("SmallQueue")["Tags"]
    assert Template(built).of("TranscodeService")["PropagateTags"] == "SERVICE"


def test_every_role_has_the_boundary_and_all_that_is_stored_has_the_key(template):
    assert {role["Properties"]["PermissionsBoundary"][-5:] for role in template.all("IAM::Role")} == {"fence"}
    for kind in (
        "SNS::Topic",
        "SQS::Queue",
        "DynamoDB::Table",
        "S3::Bucket",
        "Logs::LogGroup",
        "Lambda::Function",
    ):
        assert all(KEY in json.dumps(each) for each in template.all(kind)), kind
    assert "SqsManagedSseEnabled" not in json.dumps(template)
    for process in ("Transcode", "Small", "Api", "Sweeper", "Controller"):
        assert template.allowed(f"{process}Role", "kms:Decrypt") == [KEY]


def test_an_existing_cluster_is_used_by_all_that_names_one(template):
    assert template.all("ECS::Cluster") == []
    assert {each["Properties"]["Cluster"] for each in template.all("ECS::Service")} == {"shared"}
    assert template.of("TranscodeBounds")["ResourceId"]["Fn::Sub"].startswith("service/shared/")
    assert "task/shared/*" in str(template.allowed("TranscodeRole", "ecs:UpdateTaskProtection"))
    [controller] = template.of("ControllerTask")["ContainerDefinitions"]
    assert {"Name": "FANLINE_AWS_CLUSTER", "Value": "shared"} in controller["Environment"]


def test_functions_are_in_the_vpc_and_volumes_are_mounted_only_where_asked(template):
    functions = [template.of(name) for name in ("SmallFunction", "Sweeper", "OutsideFunction")]
    assert [("VpcConfig" in each, "FileSystemConfigs" in each) for each in functions] == [
        (True, True),
        (True, False),
        (False, False),
    ]
    assert "VPCAccess" in str(template.of("SmallRole")["ManagedPolicyArns"])
    [container] = template.of("TranscodeTask")["ContainerDefinitions"]
    assert container["MountPoints"] == [
        {"SourceVolume": "media", "ContainerPath": "/mnt/media", "ReadOnly": False}
    ]
    writers = [
        template.allowed(f"{name}Role", "elasticfilesystem:ClientWrite")
        for name in ("Small", "Api", "Outside")
    ]
    assert list(map(len, writers)) == [1, 1, 0]


VOLUME = 'volumes.v = { file_system = "fs-01234567", access_point = "fsap-01234567", path = "/data" }'


@pytest.mark.parametrize(
    ("fleet", "settings", "said"),
    [
        ("Lambda()", 'tags."aws:team" = "x"', "is reserved"),
        ("Lambda()", 'tags.team = "a,b"', "letters, digits, spaces"),
        ("Lambda()", 'kms_key = "alias/mine"', "not of an alias"),
        ("Lambda()", 'permissions_boundary = "fence"', "ARN of a managed IAM policy"),
        ("Ecs()", 'security_groups = ["default"]', '"default" should be an id, which starts with "sg-"'),
        ("Lambda()", "lambda_in_vpc = true", "needs aws.subnets and aws.security_groups"),
        (
            "Lambda(in_vpc=True)",
            'subnets = "subnet-1"\nsecurity_groups = "sg-1"\npublic_ip = true',
            "no public address",
        ),
        ("Ecs(volumes=['w'])", VOLUME, "there is no [aws.volumes.w]"),
        ("Lambda(volumes=['v'])", VOLUME, "Lambda cannot mount /data"),
        ("Lambda(volumes=['v', 'w'])", VOLUME, "only one volume"),
        ("Ecs()", 'volumes.v.file_system = "fs-01234567"', "access_point should be given"),
        ("Ecs()", 'secrets.KEY = { source = "ssm:/k", at_import = true, only = [] }', "cannot go with only"),
    ],
)
def test_a_mistake_is_named(declare, fleet, settings, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        build(declare(ONE.format(f"fleet={fleet}"), f"[aws]\n{settings}"))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        (f'kms_key = "{KEY.replace("us-east-1", "eu-west-1")}"', "aws.kms_key is in eu-west-1"),
        ('cluster = "arn:aws:ecs:us-east-1:111122223333:cluster/shared"', "is in account 111122223333"),
    ],
)
def test_an_arn_from_another_place_stops_the_deployment_before_it_begins(declare, aws, setting, said):
    with pytest.raises(ConfigError, match=said):
        release.deploy(declare(ONE.format(""), f"aws.{setting}", aws.url), Agreeable())


ANYONE = {"Effect": "Allow", "Principal": "*", "Action": "sqs:*"}
NO_ENDPOINT = {"StringNotEquals": {"aws:SourceVpce": "vpce-1"}}


@pytest.mark.parametrize(
    ("allow", "deny", "passes"),
    [
        ({}, NO_ENDPOINT, False),
        ({}, NO_ENDPOINT | {"BoolIfExists": {"aws:PrincipalIsAWSService": False}}, True),
        ({}, {"StringNotEqualsIfExists": {"aws:PrincipalOrgID": "o-1"}}, False),
        ({}, {"ArnNotLike": {"aws:SourceArn": "arn:aws:sns:r:1:other*"}}, False),
        ({}, {"ArnNotLike": {"aws:SourceArn": "arn:aws:sns:r:1:*"}}, True),
        ({}, {"Bool": {"aws:SecureTransport": "false"}}, True),
        ({}, {"StringNotEquals": {"aws:SourceOrgID": "o-1"}}, True),
        ({"StringEquals": {"aws:PrincipalOrgID": "o-1"}}, None, False),
        ({"StringEquals": {"aws:SourceOrgID": "o-1"}}, None, True),
    ],
)
def test_an_organisations_conditions_are_judged_as_they_would_meet_sns(allow, deny, passes):
    denials = [ANYONE | {"Effect": "Deny", "Condition": deny}] if deny else []
    policy = json.dumps({"Statement": [ANYONE | {"Condition": allow}, *denials]})
    assert lets_in(policy, "queue", "arn:aws:sns:r:1:topic") is passes


def test_each_function_that_does_not_start_is_given_its_own_cause():
    causes = {"a": "no secret", "b": "no module", "c": "no secret"}
    said = startup.summary(Finding("startup", name, cause, "") for name, cause in causes.items())
    assert said.splitlines()[:2] == ["a, c: no secret", "b: no module"]


def test_each_topic_and_queue_is_an_output_as_far_as_a_stack_has_room(template, declare):
    queues = {
        f"Small{kind}{form}" for kind in ("Queue", "UrgentQueue", "DeadLetters") for form in ("Arn", "Url")
    }
    assert template["Outputs"].keys() >= {"JobsTopicArn", "SmallRoleArn", "Table", *queues}

    names = "['a-b', 'a_b', *(f'w{n}' for n in range(60))]"
    many = build(declare(ONE.format("") + f"\n    for name in {names}: app.worker(jobs, name=name)(print)"))[
        "Outputs"
    ]
    assert len(many) == 200 and sum("deadlettersarn" in name.lower() for name in many) == 63
    assert sum(name.lower().startswith("abqueuearn") for name in many) == 2


def holders(project, variable):
    processes = [*project.fleets, *project.services, "#sweeper", "#controller"]
    return {name for name in processes if variable in project.secrets_for(name)}


def test_a_secret_goes_to_what_runs_the_apps_code_and_no_further(declare):
    settings = """
        [aws]
        secrets.PLAIN = "ssm:/plain"
        secrets.EARLY = { source = "ssm:/early", at_import = true }
        secrets.FANLINE_UI_KEY = "ssm:/ui"
        services.ui.command = "fanline ui app.py"
    """
    project = declare(ONE.format("fleet=Ecs()"), settings)
    assert holders(project, "PLAIN") == {"only", "ui"}
    assert holders(project, "EARLY") == {"only", "ui", "#sweeper", "#controller"}
    assert holders(project, "FANLINE_UI_KEY") == {"ui"}


def test_a_secret_that_is_read_on_import_stops_the_deployment_before_it_begins(declare, aws, monkeypatch):
    monkeypatch.setenv("TOKEN", "local")
    source = ONE.format("fleet=Lambda()") + "\n    os.environ['TOKEN']"
    with pytest.raises(FanlineError, match=r"without TOKEN.*at_import = true"):
        release.deploy(declare(source, 'aws.secrets.TOKEN = "ssm:/token"', aws.url), Agreeable())


def test_the_push_example_faces_phones_and_gives_each_key_only_to_its_senders_and_the_api(declare):
    *_, settings = re.findall(r"```toml\n(.*?)```", (DOCS / "services.md").read_text(), re.DOTALL)
    Path("fanline.toml").write_text(settings)
    project = Project(push.app, "fanline.push", "aws://prod")

    assert holders(project, "FANLINE_PUSH_APNS_KEY_FILE") == {"send_apns", "message_apns", "api"}
    assert holders(project, "FANLINE_PUSH_FCM_SERVICE_ACCOUNT_FILE") == {"send_fcm", "message_fcm", "api"}
    template = Template(build(project))
    assert (
        template.of("StartFunction")["Environment"]["Variables"]["FANLINE_PUSH_APNS_KEY_FILE"] == "(withheld)"
    )
    assert template.allowed("StartRole", "secretsmanager:GetSecretValue") == []
    assert template.of("ApiBalancer")["Scheme"] == "internet-facing"


def test_resources_made_elsewhere_are_held_to_the_contract(declare, aws):
    def problems():
        return [f"{each.rule}: {each.problem}" for each in checks.on_aws(project)[0]]

    project, name = declare(ONE.format("deadline='90% in 1h'"), url=aws.url), f"{aws.prefix}-demo"
    aws.cloudformation.create_stack(StackName=f"{aws.prefix}-theirs", TemplateBody=json.dumps(build(project)))
    aws.cloudformation.get_waiter("stack_create_complete").wait(
        StackName=f"{aws.prefix}-theirs", WaiterConfig={"Delay": 0.1, "MaxAttempts": 600}
    )
    assert [each.split(": ")[0] for each in problems()] == ["storage"] * 2  # The emulator sets no expiry.
    aws.dynamodb.update_time_to_live(
        TableName=name, TimeToLiveSpecification={"Enabled": True, "AttributeName": "ttl"}
    )
    rule = {"Status": "Enabled", "Filter": {"Prefix": "messages/"}, "Expiration": {"Days": 45}}
    bucket = f"{name}-000000000000-us-east-1"
    aws.s3.put_bucket_lifecycle_configuration(Bucket=bucket, LifecycleConfiguration={"Rules": [rule]})
    assert problems() == []

    key = aws.kms.create_key()["KeyMetadata"]["Arn"]
    changes = {"MaximumMessageSize": "262144", "DelaySeconds": "5", "KmsMasterKeyId": key}
    aws.sqs.set_queue_attributes(QueueUrl=aws.queue("only"), Attributes=changes)
    aws.sqs.untag_queue(QueueUrl=aws.queue("only"), TagKeys=["fanline:timed"])
    aws.sqs.set_queue_attributes(
        QueueUrl=aws.queue("only-dead"),
        Attributes={
            "MessageRetentionPeriod": "60",
            "Policy": '{"Statement": []}',
            "KmsMasterKeyId": "alias/aws/sqs",
        },
    )
    expected = [
        "drift: its dead-letter queue has MessageRetentionPeriod 60",
        "drift: its queue has DelaySeconds 5",
        "drift: its queue takes messages of only 262,144 bytes",
        "tags: its queue has the tags",
        "dead-letters: its dead-letter queue's policy does not let",
        "queue-policy: its queue's key",
        "dead-letters: its dead-letter queue's key, alias/aws/sqs",
    ]
    assert [found[: len(start)] for found, start in zip(problems(), expected, strict=True)] == expected
    assert not any("fanline deploy" in each.fix for each in checks.on_aws(project)[0])
    with pytest.raises(
        ConfigError, match=f"the topic {name}-jobs exists, and the stack {name} did not make it"
    ):
        release.deploy(project, Agreeable())
    assert Stack(name).status() is None

    aws.sns.delete_topic(TopicArn=f"arn:aws:sns:us-east-1:000000000000:{name}-jobs")
    aws.dynamodb.delete_table(TableName=name)
    aws.s3.delete_bucket(Bucket=bucket)
    assert sum(problem.endswith("does not exist") for problem in problems()) == 3


@pytest.mark.parametrize(
    ("rule", "harmed"),
    [
        ({"Filter": {"Prefix": "logs/"}, "Expiration": {"Days": 1}}, []),
        ({"Filter": {}, "Expiration": {"ExpiredObjectDeleteMarker": True}}, []),
        ({"Filter": {}, "Transitions": [{"Days": 30, "StorageClass": "STANDARD_IA"}]}, []),
        ({"Filter": {}, "Expiration": {"Days": 365}}, ["kept/"]),
        ({"Filter": {"And": {"Prefix": "messages/a"}}, "Expiration": {"Days": 7}}, ["messages/"]),
        ({"Prefix": "", "Transitions": [{"Days": 30, "StorageClass": "GLACIER"}]}, ["messages/", "kept/"]),
    ],
)
def test_a_lifecycle_rule_that_would_lose_a_payload_is_found(rule, harmed):
    usual = {"Status": "Enabled", "Filter": {"Prefix": "messages/"}, "Expiration": {"Days": 45}}
    found = lifecycle_problems([usual, rule | {"Status": "Enabled"}])
    assert [re.search(r'in "(.*)"', problem)[1] for problem in found] == harmed


def test_new_tags_and_a_key_reach_a_deployed_stack_and_its_bucket_for_code(declare, aws):
    allowed = {
        "Effect": "Allow",
        "Principal": {"Service": "sns.amazonaws.com"},
        "Action": "kms:*",
        "Resource": "*",
    }
    key = aws.kms.create_key(Policy=json.dumps({"Statement": [allowed]}))["KeyMetadata"]["Arn"]
    for settings in ("", f'[aws]\nkms_key = "{key}"\ntags.team = "news"'):
        project = declare(ONE.format(""), settings, aws.url)
        outputs = release.deploy(project, Agreeable())
        release.Shelf(project, "000000000000", "us-east-1", Agreeable()).put_template("{}")

    assert aws.sqs.list_queue_tags(QueueUrl=outputs["OnlyQueueUrl"])["Tags"]["team"] == "news"
    bucket = Template(Stack(f"{aws.prefix}-demo--code").template()).of("Bucket")
    assert bucket["Tags"] == [{"Key": "team", "Value": "news"}] and key in json.dumps(bucket)
    assert checks.on_aws(project) == ([], True)
