import json
import random
import re
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from fanline import ConfigError, Ecs
from fanline.cli.commands import fanline
from fanline.deploy.checks.deadlines import findings
from fanline.durations import Deadline
from fanline.scaling import records
from fanline.scaling.policy.model import Profile
from fanline.scaling.records import Record
from fanline.scaling.simulation import world
from fanline.scaling.simulation.rules import Alarms, Deadlines, Keda, Ramp
from fanline.scaling.simulation.scenario import Arrival, Scenario, SimulatedWorker
from fanline.scaling.simulation.world import simulate

STEP = SimulatedWorker("work", rate=1, deadline=Deadline.parse("90% in 2m"))


@pytest.fixture
def plan(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        fanline(["plan", *shlex.split(line)], result_action="return_value")
        return capsys.readouterr().out

    return call


@pytest.mark.parametrize(("per_minute", "most"), [(60, 125), (300, 605)])
def test_lambdas_ramp_reaches_what_aws_documents_after_two_minutes(per_minute, most):
    outcome = simulate(Scenario((replace(STEP, rate=0.1),), (Arrival("b", 6000),)), Ramp(per_minute))
    assert next(each.instances for each in outcome.samples if each.time >= 121) == pytest.approx(
        most, rel=0.02
    )


def test_a_fixed_fleet_finishes_when_arithmetic_says_and_every_item_is_counted():
    step = replace(STEP, rate=10, scale=(4, 4), batch=5, overhead=0.5)
    outcome = simulate(Scenario((step,), (Arrival("b", 4000),)), Alarms())
    assert outcome.verdicts == [("b", pytest.approx(0.6, abs=0.01), False, pytest.approx(200))]
    assert (outcome.calls, outcome.busy_seconds) == (800, pytest.approx(800))


def test_a_quota_holds_whatever_the_fleet():
    step = replace(STEP, rate=100, scale=(50, 50), quota=10)
    assert simulate(Scenario((step,), (Arrival("b", 1000),)), Alarms()).verdicts[0].duration == pytest.approx(
        100
    )


def test_a_small_burst_passes_a_big_one_only_where_bursts_take_turns():
    scenario = Scenario((replace(STEP, scale=(1, 1)),), (Arrival("big", 500), Arrival("small", 5, 1)))
    assert simulate(scenario, Alarms()).verdicts[1].is_met
    assert not simulate(replace(scenario, fair=False), Alarms()).verdicts[1].is_met


def test_merging_calls_to_save_time_changes_little(monkeypatch):
    scenario = Scenario((replace(STEP, rate=10),), (Arrival("b", 10_000),))
    exact = simulate(scenario, Deadlines()).verdicts[0].duration
    monkeypatch.setattr(world, "MOST_CALLS", 1000)
    assert simulate(scenario, Deadlines()).verdicts[0].duration == pytest.approx(exact, rel=0.1)


def test_the_policy_grows_once_for_a_burst_and_ends_at_zero():
    outcome = simulate(Scenario((STEP,), (Arrival("b", 3000),)), Deadlines())
    assert outcome.verdicts[0].is_met
    assert {each.instances for each in outcome.samples if each.backlog} == {0, outcome.peak}
    assert outcome.samples[-1].instances == 0


def test_a_burst_is_on_time_though_two_more_join_it_too_late_for_new_instances():
    bursts = Arrival("first", 493), Arrival("second", 219, 62), Arrival("third", 1217, 92)
    outcome = simulate(Scenario((replace(STEP, scale=(0, 100)),), bursts), Deadlines())
    assert all(verdict.is_met for verdict in outcome.verdicts)


def test_a_cold_pipeline_pays_for_one_start_where_the_others_pay_for_each_stage():
    steps = tuple(SimulatedWorker(str(n), 1, (str(n - 1),) if n else ()) for n in range(8))
    scenario = Scenario(steps, (Arrival("b", 1),))
    ours, *theirs = (
        simulate(scenario, rule).verdicts[0].duration for rule in (Deadlines(), Alarms(), Keda())
    )
    assert ours < 2 * 45
    assert min(theirs) > 8 * 45


def test_a_noisy_steady_flow_does_not_make_the_fleet_flap():
    chance = random.Random(3)
    bursts = tuple(Arrival(str(n), chance.randint(1, 400), 10 * n + chance.random() * 9) for n in range(90))
    outcome = simulate(Scenario((STEP,), bursts), Deadlines())
    assert all(verdict.is_met for verdict in outcome.verdicts)
    steady = [each.instances for each in outcome.samples if 200 < each.time < 900]
    assert sum(a != b for a, b in pairwise(steady)) <= 10


def test_it_recommends_the_cheapest_that_meets_the_deadline(plan):
    found = json.loads(plan("--burst 3000 --rate 1/s --json"))
    meeting = [o for o in found["options"] if o["met"] and not re.search("2022|KEDA|warmed", o["name"])]
    best = min(meeting, key=lambda option: option["running_cost"] + option["standing_cost"])
    assert best["name"] in found["advice"]
    assert not next(o for o in found["options"] if "alarm" in o["name"])["met"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            "--burst 10M --per-message 50000 --rate 50000/s --split apns=60 --split fcm=40 --quota fcm=600000/m",
            "fcm: its quota is 600,000 a minute, and 90% in 2m needs 1,500,000",
        ),
        (
            "--burst 1000 --rate 1/s --most 2",
            "needs at least 8 instances at 1/s each, and its scale allows 2",
        ),
        ("--burst 3 --rate 1/h", "one message takes 1h"),
        ("--burst 3000 --rate 1/s --deadline '100% in 3.5s' --most 3000", "already running"),
    ],
)
def test_it_names_what_makes_a_deadline_impossible(plan, line, cause):
    assert cause in plan(line)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("--burst lots --rate 1/s", "--burst: 'lots' is not"),
        ("--burst 0 --rate 1/s", "--burst: '0' is not"),
        ("--burst a=1 --burst a=2 --rate 1/s", 'two are named "a"'),
        ("--burst 1@never --rate 1/s", "--burst: 'never' is not a time"),
        ("--burst 1", "give --rate"),
        ("--burst 1 --rate fast", "--rate: 'fast' is not a rate"),
        ("--burst 1 --rate 1/s --quota fcm=1/s", 'there is no worker "fcm"'),
        ("--burst 1 --rate 1/s --split a=50", "adding up to 100"),
        ("--burst 1 --rate 1/s --deadline soon", "--deadline: 'soon' is not"),
    ],
)
def test_a_mistake_is_named(plan, line, error):
    with pytest.raises(ConfigError, match=re.escape(error)):
        plan(line)


def test_the_page_needs_no_network_and_keeps_names_as_text(plan):
    plan("--burst '<img>=10' --rate 1/s --html plan.html")
    page = Path("plan.html").read_text()
    body = page[page.index("</head><body><h1>") :]
    assert body.count("Plotly.newPlot") == 5
    assert "<img" not in body
    assert "<script src" not in body
    assert "plotly.js v" in page


def test_an_app_is_planned_from_what_it_has_measured(scaled, plan):
    app = scaled('app.worker(jobs, name="work", deadline="90% in 1m", scale=(0, 2))(lambda job: None)')
    with pytest.raises(ConfigError, match='"work" has no measured rate'):
        plan(f"{app.file} --burst 1000")
    app.app.client.call(lambda store: records.write(store, {"work": Record(Profile(0.1, 5))}))
    assert "90% in 60s needs at least 3 instances at 5/s each" in plan(f"{app.file} --burst 1000")


def test_check_is_told_of_a_slow_start_and_of_a_burst_that_would_not_fit(app):
    jobs = app.topic("jobs")
    app.worker(jobs, name="cold", deadline="90% in 30s", fleet=Ecs())(lambda job: None)
    app.worker(jobs, name="warm", deadline="90% in 30s", fleet=Ecs(scale=(1, 4)))(lambda job: None)
    app.worker(jobs, name="small", deadline="90% in 30s", scale=(0, 2))(lambda job: None)
    app.client.call(lambda store: records.write(store, {"small": Record(Profile(0.1, 1, largest=100))}))
    found = dict(app.client.call(findings))
    assert found.keys() == {"cold", "small"}
    assert "takes about 45s to start" in found["cold"]
    assert "needs at least 3 instances" in found["small"]
    assert dict(app.client.call(lambda store: findings(store, on_aws=False))).keys() == {"small"}


def test_the_manuals_example_prints_what_the_manual_shows(plan):
    manual = (Path(__file__).parents[2] / "docs/operations/planning.md").read_text()
    [(line, shown)] = re.findall(r"```console\n\$ fanline plan ((?:.*\\\n)*.*)\n([^`]*)```", manual)
    assert plan(line.replace("\\\n", "")).replace("─", "").split() == shown.replace("─", "").split()
