import json
import re
from pathlib import Path

import pytest

from fanline import ConfigError
from fanline.deploy.project import Project
from fanline.deploy.template import build

EVERYTHING = """
    jobs = app.topic("jobs", dict)
    results = app.topic("results", dict)
    ledger = app.topic("ledger", dict, order_by="account")
    orders = app.topic("orders", dict, existing="arn:aws:sns:eu-west-1:111122223333:orders")
    legacy = app.topic("legacy", dict, existing="https://sqs.us-east-1.amazonaws.com/111122223333/legacy")

    def declare(name, *topics, **options):
        app.worker(*topics, name=name, **options)(lambda message: None)

    steered = Lambda(pollers=(2, 20), scaling="deadline")
    declare("quick", jobs, to=results, deadline="90% in 2m", scale=(3, 50), fleet=Lambda(timeout="10s", reserved=60))
    declare("polled", results, where={"kind": ["a", None]}, batch=100, fleet=steered)
    declare("in-order", ledger, to=ledger, fleet=Lambda())
    declare("in_order", orders, legacy, to=orders, fleet=Lambda(publishes=["jobs"]))
    declare("heavy", jobs, scale=(0, 7), fleet=Ecs(cpu=4, disk=100, policies=["arn:aws:iam::aws:policy/Extra"]))
    declare("classic", jobs, fleet=Ecs(scaling="alarms"))
    declare("elsewhere", jobs)
"""
SETTINGS = """
    [aws]
    python = "3.14"
    warm_writes = 9000
    alarm_topic = "arn:aws:sns:us-east-1:111122223333:alarms"
    buckets = ["theirs"]
    secrets.TOKEN = { source = "secretsmanager:prod/token", only = ["quick"] }
    secrets.KEY_FILE = "ssm:/prod/key"
    services.api = { command = "fanline push serve", allow = ["10.0.0.0/8"] }
"""
FILLED_IN = """
    sweeper = "ecs"
    image = "111122223333.dkr.ecr.us-east-1.amazonaws.com/demo:1"
    vpc = "vpc-0123456789abcdef0"
    subnets = ["subnet-0123456789abcdef0", "subnet-0123456789abcdef1"]
    security_groups = ["sg-0123456789abcdef0"]
"""
ONE = """
    jobs = app.topic("jobs", dict)
    app.worker(jobs, name="only", {})(lambda message: None)
"""


class Template(dict):
    def named(self, name):
        """The id of the one resource with this name, less its hash."""
        [id] = [id for id in self["Resources"] if re.fullmatch(f"{name}([0-9A-F]{{6}})?", id)]
        return id

    def of(self, name):
        return self["Resources"][self.named(name)]["Properties"]

    def all(self, kind):
        return [each for each in self["Resources"].values() if each["Type"] == f"AWS::{kind}"]

    def allowed(self, role, action):
        statements = self.of(role)["Policies"][0]["PolicyDocument"]["Statement"]
        return [resource for each in statements if action in each["Action"] for resource in each["Resource"]]


@pytest.fixture
def template(declare):
    return Template(build(declare(EVERYTHING, SETTINGS)))


def test_templates_are_clean_under_cfn_lint(declare, project):
    from cfnlint.api import lint

    declare(EVERYTHING, SETTINGS)
    assert lint(project.run("template", "app.py").stdout, regions=["us-east-1"]) == []
    filled_in = build(declare(EVERYTHING, SETTINGS + FILLED_IN), "111122223333", "us-east-1")
    assert lint(json.dumps(filled_in), regions=["us-east-1"]) == []


def test_what_holds_data_is_retained_and_encrypted(template):
    queues, [table], [bucket] = map(template.all, ("SQS::Queue", "DynamoDB::Table", "S3::Bucket"))

    assert len(queues) == 14
    assert {(r["DeletionPolicy"], r["UpdateReplacePolicy"]) for r in (*queues, table, bucket)} == {
        ("Retain",) * 2
    }
    assert all(queue["Properties"]["SqsManagedSseEnabled"] for queue in queues)
    assert all(topic["Properties"]["KmsMasterKeyId"] for topic in template.all("SNS::Topic"))
    rules = bucket["Properties"]["LifecycleConfiguration"]["Rules"]
    [expiring] = [rule for rule in rules if "ExpirationInDays" in rule]
    assert expiring["Prefix"] == "messages/"
    assert expiring["ExpirationInDays"] > 28  # A queue's retention, and then its dead letters'.


def test_only_a_warm_throughput_above_a_new_tables_is_asked_for(declare, template):
    [warm], [plain] = (
        each.all("DynamoDB::Table") for each in (template, Template(build(declare(EVERYTHING))))
    )

    assert warm["Properties"]["WarmThroughput"] == {"WriteUnitsPerSecond": 9000}
    assert "WarmThroughput" not in plain["Properties"]


def test_the_trigger_invokes_the_provisioned_alias_and_reports_failures(template):
    trigger = template.of("QuickTrigger")

    assert trigger["FunctionName"] == {"Ref": template.named("QuickAlias")}
    assert template.of("QuickAlias")["ProvisionedConcurrencyConfig"] == {"ProvisionedConcurrentExecutions": 3}
    assert trigger["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert trigger["ScalingConfig"] == {"MaximumConcurrency": 50}
    assert template.of("QuickFunction")["ReservedConcurrentExecutions"] == 60
    assert template.of("QuickQueue")["VisibilityTimeout"] == 60


@pytest.mark.parametrize(
    ("reserved", "cap"), [(10, {"MaximumConcurrency": 10}), (500, {"MaximumConcurrency": 100}), (1, None)]
)
def test_the_triggers_cap_is_never_above_the_reserved_concurrency(declare, reserved, cap):
    template = Template(build(declare(ONE.format(f"fleet=Lambda(reserved={reserved})"))))
    assert template.of("OnlyTrigger").get("ScalingConfig") == cap


def test_pollers_replace_the_cap_and_a_big_batch_gets_a_window(template):
    trigger = template.of("PolledTrigger")

    assert trigger["ProvisionedPollerConfig"] == {"MinimumPollers": 2, "MaximumPollers": 20}
    assert "ScalingConfig" not in trigger
    assert (trigger["BatchSize"], trigger["MaximumBatchingWindowInSeconds"]) == (100, 1)
    assert template.of("PolledQueue")["VisibilityTimeout"] == 6 * 30 + 1


def test_only_a_worker_that_feeds_itself_may_recur(template):
    functions = [each["Properties"] for each in template.all("Lambda::Function")]
    recurring = {each["FunctionName"] for each in functions if "RecursiveLoop" in each}
    assert recurring == {"prod-demo-in-order", "prod-demo-in_order"}


def test_a_role_reaches_only_its_own_queue_topics_and_secrets(template):
    assert template.allowed("QuickRole", "sqs:ReceiveMessage") == [
        {"Fn::GetAtt": [template.named("QuickQueue"), "Arn"]}
    ]
    assert template.allowed("QuickRole", "sns:Publish") == [{"Ref": template.named("ResultsTopic")}]
    assert template.allowed("HeavyRole", "sns:Publish") == []
    assert "prod/token-??????" in str(template.allowed("QuickRole", "secretsmanager:GetSecretValue"))
    assert template.allowed("HeavyRole", "secretsmanager:GetSecretValue") == []
    everywhere = {
        action
        for role in template.all("IAM::Role")
        for statement in role["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]
        for action in statement["Action"]
        if "*" in statement["Resource"] or "*" in action
    }
    assert everywhere == {
        "ecr:GetAuthorizationToken",
        "lambda:ListEventSourceMappings",
    }  # Neither takes an ARN.


def test_an_existing_topic_and_queue_are_used_but_not_made(template):
    topics = {each["Properties"]["TopicName"] for each in template.all("SNS::Topic")}
    sources = [
        str(each["Properties"]["EventSourceArn"]) for each in template.all("Lambda::EventSourceMapping")
    ]

    assert topics == {"prod-demo-jobs", "prod-demo-results", "prod-demo-ledger.fifo"}
    assert template.of("InOrderTakesOrders")["Region"] == "eu-west-1"
    assert sum("111122223333:legacy" in source for source in sources) == 1


def test_the_controller_has_a_backstop_and_leaves_alarms_their_workers(template):
    assert template.allowed("ControllerRole", "ecs:UpdateService") == [
        {"Ref": template.named("HeavyService")}
    ]
    assert template.of("HeavyBounds")["MaxCapacity"] == 7
    assert "DesiredCount" not in template.of("HeavyService")
    assert "AgeOfOldest" in str(template.of("HeavyUpAlarm"))
    assert template.of("HeavyUpAlarm")["Metrics"][-1]["Expression"] == "IF(waiting0 > 0, age0, 0)"
    assert not any(id.startswith("HeavyDown") for id in template["Resources"])
    assert "NotVisible" in str(template.of("ClassicDownAlarm"))


def test_a_service_is_reached_only_by_tls_through_its_balancer(template):
    [container] = template.of("ApiTask")["ContainerDefinitions"]
    [way_in] = template.of("ApiTasksGroup")["SecurityGroupIngress"]

    assert container["Command"][:3] == ["fanline", "push", "serve"]
    assert [each["Properties"]["Protocol"] for each in template.all("ElasticLoadBalancingV2::Listener")] == [
        "HTTPS"
    ]
    assert {"Name": "FANLINE_WEB_PROXIES", "Value": "1"} in container["Environment"]
    assert template.of("ApiBalancer")["Scheme"] == "internal"
    assert template.of("ApiInternalTargets")["HealthCheckPath"] == "/health"
    assert way_in["SourceSecurityGroupId"] == {"Fn::GetAtt": [template.named("ApiBalancerGroup"), "GroupId"]}


def test_a_service_that_goes_public_gets_a_target_group_of_its_own(declare):
    def groups(more):
        built = build(
            declare(ONE.format(""), f'[aws]\npublic_ip = true\nservices.api.command = "serve"\n{more}')
        )
        return {id for id, each in built["Resources"].items() if each["Type"].endswith("TargetGroup")}

    assert groups("").isdisjoint(groups("services.api.public = true"))


def test_only_the_dashboard_reads_dead_letters_and_a_read_only_one_changes_none(declare):
    settings = """
        [aws]
        secrets.FANLINE_UI_KEY = "ssm:/key"
        services.api.command = "fanline push serve"
        services.desk.command = "fanline ui app.py"
        services.wall.command = "fanline ui app.py --read-only"
    """
    template = Template(build(declare(ONE.format(""), settings)))
    dead = [{"Fn::GetAtt": [template.named("OnlyDeadLetters"), "Arn"]}]

    assert [template.allowed(f"{name}Role", "sqs:ReceiveMessage") for name in ("Api", "Desk", "Wall")] == [
        [],
        dead,
        dead,
    ]
    assert template.allowed("DeskRole", "sqs:DeleteMessage") == dead
    for action in ("sqs:DeleteMessage", "sqs:SendMessage", "sns:Publish", "s3:PutObject"):
        assert template.allowed("WallRole", action) == []


def test_a_process_starts_after_the_subscriptions_to_its_outputs_and_goes_before_them(template):
    assert template["Resources"][template.named("QuickRole")]["DependsOn"] == [
        template.named("PolledTakesResults")
    ]


def test_a_filter_can_hold_a_null_and_be_taken_away(template):
    assert json.loads(template.of("PolledTakesResults")["FilterPolicy"]) == {"kind": ["a", None]}
    assert template.of("QuickTakesJobs")["FilterPolicyScope"] == "MessageAttributes"


def test_a_new_version_is_made_just_when_the_function_changes(declare):
    def version(options):
        return Template(build(declare(ONE.format(f"fleet=Lambda({options})")))).of("OnlyVersion")

    assert version("") == version("reserved=200, provisioned=2, batch=5") != version("memory=2048")


def test_the_settings_give_a_fleet_to_an_app_that_names_none_and_overrule_the_code(declare):
    default = '[aws]\nfleet = { kind = "ecs", cpu = 2 }\n'
    assert Template(build(declare(ONE.format(""), default))).of("OnlyTask")["Cpu"] == "2048"
    assert declare(ONE.format(""), default).fleets["only"].scale == (0, 10)
    laid_over = declare(ONE.format("fleet=Lambda(batch=5)"), default + "fleets.only.memory = 256").fleets[
        "only"
    ]
    assert (laid_over.batch, laid_over.memory) == (5, 256)
    assert declare(ONE.format("fleet=Lambda()"), '[aws]\nfleets.only.kind = "none"').fleets == {}


@pytest.mark.parametrize(
    ("options", "settings", "said"),
    [
        ("fleet=Lambda", "", "is not a fleet"),
        ("fleet=Lambda(timeout='1h')", "", "from 1 to 1,800 seconds"),
        ("fleet=Lambda(batch=50, window=0)", "", "window of at least 1s"),
        ("fleet=Lambda(visibility=5)", "", "under its timeout"),
        ("fleet=Lambda(provisioned=9, reserved=5)", "", "more than reserved"),
        ("fleet=Lambda(pollers=(1, 5))", "", "from 2 to 200"),
        ("fleet=Ecs(cpu=1, memory=512)", "", "does not go with cpu 1"),
        ("fleet=Ecs(publishes=['job'])", "", 'did you mean "jobs"'),
        ("", "fleet.cpu = 1", "aws.fleet.kind should be"),
        ("", 'fleets.olny.kind = "ecs"', 'did you mean "only"'),
        ("", 'fleet = { kind = "lambda", memroy = 1 }', 'did you mean "memory"'),
        ("", 'environment.FANLINE_URL = "x"', "reserved"),
        ("", 'secrets.KEY = { source = "ssm:/k", only = ["nobody"] }', "no worker or service"),
        ("", 'services.api.command = "serve --port 9000"', "make them agree"),
        ("", 'services.api.command = "serve --port=9000"', "make them agree"),
        ("", 'services.api.command = "serve --host localhost"', "cannot reach it"),
        ("", 'services.ui.command = "fanline ui app.py"', "FANLINE_UI_KEY"),
        ("", 'services.api = { command = "serve", public = true }', "give it public subnets"),
        ("", 'subnets = "subnet-1"\nservices.api.command = "serve"', "two zones"),
        ("", 'services.api = { command = "serve", allow = ["all"] }', "IPv4 networks"),
    ],
)
def test_a_mistake_is_named(declare, options, settings, said):
    with pytest.raises(ConfigError, match=re.escape(said)):
        build(declare(ONE.format(options), f"[aws]\n{settings}"))


def test_a_secret_given_in_place_of_its_source_is_refused_and_not_repeated(declare):
    with pytest.raises(ConfigError, match=r"aws\.secrets\.TOKEN") as refusal:
        declare(ONE.format(""), '[aws]\nsecrets.TOKEN = "hunter2"')
    assert "hunter2" not in str(refusal.value)


def test_the_examples_in_the_docs_make_templates(project):
    docs = Path(__file__).parents[2] / "docs/backends"
    page = (docs / "deploy.md").read_text() + (docs / "services.md").read_text()
    [source] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    *own, push = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (project.folder / "app.py").write_text(source)
    project.env["FANLINE_URL"] = "aws://prod"

    for app, settings in (("app.py", "\n".join(own)), ("fanline.push", push)):
        (project.folder / "fanline.toml").write_text(settings)
        assert Template(json.loads(project.run("template", app).stdout)).all("ECS::Service")


def test_a_join_and_the_sweeper_may_watch_its_queue_as_they_do_before_a_timeout(declare):
    source = """
        jobs = app.topic("jobs", dict)
        app.join(jobs, name="gather", key="k", expect=2, timeout="1m", fleet=Lambda())(lambda members: None)
        app.worker(jobs, name="plain", fleet=Lambda())(lambda message: None)
    """
    template = Template(build(declare(source)))
    [queue] = template.allowed("GatherRole", "sqs:GetQueueAttributes")
    assert template.allowed("SweeperRole", "sqs:ReceiveMessage") == [queue]
    assert "prod-demo-*" not in str(template.allowed("GatherRole", "sqs:ReceiveMessage"))
    assert "prod-demo-*" not in str(template.allowed("PlainRole", "sqs:GetQueueAttributes"))


def test_the_controller_needs_no_variable_that_the_deployment_was_given(declare, monkeypatch):
    settings = '[aws]\nservices.api = { command = "serve", public = true }'
    in_its_container = declare(ONE.format("fleet=Ecs()"), settings)
    assert list(in_its_container.steered) == ["only"]
    monkeypatch.setenv("FANLINE_AWS_PUBLIC_IP", "true")
    assert (
        Template(build(Project(in_its_container.app, "app.py"))).of("ApiBalancer")["Scheme"]
        == "internet-facing"
    )


def test_a_deadlines_alarm_watches_an_existing_queue_too(declare):
    source = """
    theirs = app.topic("legacy", dict, existing="arn:aws:sqs:us-east-1:111122223333:theirs")
    app.worker(theirs, name="only", deadline="90% in 2m")(print)
    """
    alarm = Template(build(declare(source))).of("OnlyLateInLegacyAlarm")
    assert (alarm["Dimensions"], alarm["Threshold"]) == ([{"Name": "QueueName", "Value": "theirs"}], 120)


def test_a_topic_with_priorities_gives_its_workers_a_second_queue_that_they_read(declare):
    source = ONE.format("fleet=Lambda()").replace("dict)", "dict, priorities=True)")
    template = Template(build(declare(source)))
    urgent, usual = template.of("OnlyUrgentQueue"), template.of("OnlyQueue")
    assert urgent == usual | {"QueueName": usual["QueueName"] + "-high"}
    arns = [{"Fn::GetAtt": [template.named(name), "Arn"]} for name in ("OnlyQueue", "OnlyUrgentQueue")]
    assert [
        each["Properties"]["EventSourceArn"] for each in template.all("Lambda::EventSourceMapping")
    ] == arns
    assert all(arn in template.allowed("OnlyRole", "sqs:ReceiveMessage") for arn in arns)


def test_a_worker_with_a_filter_starts_after_the_stack_has_it_and_may_read_it(declare):
    template = Template(build(declare(ONE.format("fleet=Lambda(), where={'n': [1]}"))))
    [subscription] = template["Resources"][template.named("OnlyRole")]["DependsOn"]
    topic = template["Resources"][subscription]["Properties"]["TopicArn"]
    for action in ("sns:ListSubscriptionsByTopic", "sns:GetSubscriptionAttributes"):
        assert template.allowed("OnlyRole", action) == [topic]
