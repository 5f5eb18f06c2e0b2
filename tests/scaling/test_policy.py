import random

import pytest

from fanline import App
from fanline.durations import Deadline
from fanline.scaling.policy.decide import decide
from fanline.scaling.policy.model import Load, Profile, Reading, WorkerSpec, stages_of

STAGE = WorkerSpec("work", (0, 1000), deadline=Deadline.parse("100% in 101s"))
PROFILE = Profile(start_up=1, rate=10)


def backlog(messages, started=0, profile=PROFILE, **others):
    return Reading(profile, waiting=messages, loads={"burst": Load(started, messages)}, **others)


def one(reading, stage=STAGE, now=0, cores=None):
    return decide([stage], {"work": reading}, {}, now, cores)[0]["work"]


def sizes(readings, stage=STAGE, tick=1.0):
    """Of a fleet that does as it is told at once."""
    memories, found = {}, [0]
    for count, reading in enumerate(readings):
        reading = reading._replace(instances=found[-1], ready=found[-1])
        decisions, memories = decide([stage], {"work": reading}, memories, count * tick)
        found.append(decisions["work"].instances)
    return found[1:]


def test_a_burst_gets_the_size_that_meets_its_deadline_in_one_step():
    assert one(backlog(16_000)) == (20, "16,000 messages in 101s, at 10.00/s each")


def test_a_reason_for_one_instance_is_plain():
    assert one(backlog(1)) == (1, "1 message in 101s")


def test_the_clock_runs_from_the_bursts_start_and_only_its_share_is_due():
    assert one(backlog(16_000, started=-50)).instances == 40
    assert one(backlog(16_000), STAGE._replace(deadline=Deadline.parse("50% in 101s"))).instances == 10


def test_a_fleet_that_is_on_course_is_left_alone():
    assert one(backlog(16_000, instances=17, ready=17)).instances == 17
    assert one(backlog(16_000, instances=16, ready=16)).instances == 20


def test_a_burst_needs_more_when_another_is_taking_turns_with_it():
    loads = {"early": Load(-90, 800), "late": Load(0, 800)}
    assert one(Reading(PROFILE, waiting=1600, loads=loads)).instances == 20
    assert one(backlog(800, started=-90)).instances == 10


def test_a_burst_that_is_too_late_is_still_cleared_promptly():
    assert one(backlog(200, started=-500)) == (10, "200 messages too late for the deadline, at 10.00/s each")


def test_an_unmeasured_worker_gets_one_instance_unless_starting_is_too_slow_to_try_twice():
    assert one(backlog(5000, profile=Profile(0.1))).instances == 1
    assert one(backlog(5000, profile=Profile(45))).instances > 50


def test_a_call_that_has_not_ended_yet_already_shows_that_more_are_needed():
    assert (
        one(backlog(100, profile=Profile(1), instances=1, ready=1, in_flight=1, stalled=20)).instances == 25
    )


@pytest.mark.parametrize(
    ("stage", "reading", "cores", "expected"),
    [
        (STAGE._replace(limit=16), backlog(16_000), None, (2, "held by its rate limit")),
        (STAGE, backlog(16_000, instances=3, failing=True), None, (3, "most attempts are failing")),
        (STAGE, backlog(16_000, profile=Profile(1, 10, cpu=0.9)), 4, (4, "no cores left")),
        (STAGE, backlog(16_000, profile=Profile(1, 10, cpu=0.01)), 4, (20, "16,000 messages")),
        (STAGE, backlog(16_000, profile=Profile(1, 10)), 4, (4, "measuring its use of the cores")),
        (STAGE._replace(ordered=True), backlog(16_000, in_flight=1), None, (2, "held by the order")),
        (STAGE._replace(scale=(0, 5)), backlog(16_000), None, (5, "at its most; wants 20")),
        (STAGE._replace(scale=(2, 5)), Reading(PROFILE), None, (2, "always on")),
        (STAGE, Reading(PROFILE, warm=7), None, (7, "warmed on request")),
        (STAGE, Reading(PROFILE, due_in=2), None, (1, "work is soon due")),
        (STAGE, Reading(PROFILE, due_in=60), None, (0, "nothing to do")),
    ],
)
def test_each_limit_gives_its_reason(stage, reading, cores, expected):
    instances, reason = one(reading, stage, cores=cores)
    assert (instances, reason[: len(expected[1])]) == expected


def test_cores_that_other_workers_are_using_are_not_free():
    readings = {"work": backlog(16_000, profile=Profile(1, 10, cpu=1)), "other": Reading(PROFILE, cpu=3)}
    assert decide([STAGE, STAGE._replace(name="other")], readings, {}, 0, 4)[0]["work"].instances == 1


def test_zero_takes_several_readings_however_far_apart_they_are():
    assert sizes([backlog(1), *[Reading(PROFILE)] * 3], tick=600) == [1, 1, 1, 0]


def test_spare_instances_go_before_the_last_one():
    assert sizes([backlog(16_000), *[Reading(PROFILE)] * 8], tick=0.4) == [20, 20, 1, 1, 1, 1, 1, 1, 0]


def test_readings_that_cannot_be_trusted_change_nothing_and_count_for_nothing():
    stale = Reading(PROFILE, fresh=False)
    assert sizes([backlog(16_000), *[stale] * 50, Reading(PROFILE)], tick=0.4) == [20] * 52


def test_a_fleet_that_shrank_too_soon_waits_longer_and_stops_flapping():
    stage, lull = STAGE._replace(deadline=None), Reading(PROFILE, in_flight=1, loads={"b": Load(0, 1)})
    found = sizes([backlog(200), *[lull] * 5] * 10, stage)
    assert 1 in found[:6]
    assert len(set(found[18:])) == 1


def test_later_stages_are_sized_for_what_is_coming_and_earlier_ones_inherit_the_deadline():
    stages = [WorkerSpec("first", (0, 1000)), STAGE._replace(after=("first",))]
    readings = {"first": backlog(16_000), "work": Reading(Profile(1, 10, fan=3))}
    first, second = decide(stages, readings, {}, 0)[0].values()
    assert first.instances in (20, 21)
    assert second.instances == 60
    assert second.reason.startswith("warming ahead of 48,000 messages")


def test_a_later_stage_gets_no_more_than_its_feeder_can_keep_busy():
    stages = [WorkerSpec("first", (0, 2)), STAGE._replace(after=("first",))]
    assert (
        decide(stages, {"first": backlog(16_000), "work": Reading(PROFILE)}, {}, 0)[0]["work"].instances == 2
    )


def test_a_stage_after_a_slow_one_is_warmed_only_shortly_before_it_is_needed():
    stages = [WorkerSpec("first", (0, 1)), WorkerSpec("work", (0, 1), after=("first",))]
    slow = Reading(Profile(1, 1 / 3600), 1, 1, in_flight=1, loads={None: Load(0, 1)})
    readings = {"first": slow, "work": Reading(PROFILE)}
    early, memories = decide(stages, readings, {}, 0)
    late, _ = decide(stages, readings, memories, 3598)
    assert (early["work"].instances, late["work"].instances) == (0, 1)


def test_an_announced_burst_is_sized_before_any_of_it_has_arrived():
    assert one(Reading(PROFILE, loads={"burst": Load(0, coming=16_000)})).instances == 20


def test_workers_that_feed_each_other_in_a_loop_are_still_put_in_order():
    app = App("loop")
    a, b = app.topic("a"), app.topic("b")
    app.worker(a, to=[a, b], name="first")(lambda _: None)
    app.worker(b, to=a, name="second")(lambda _: None)
    assert [(stage.name, stage.after) for stage in stages_of(app.workers)] == [
        ("first", ()),
        ("second", ("first",)),
    ]


def test_whatever_the_readings_work_has_an_instance_and_the_bounds_hold():
    chance = random.Random(1)
    for _ in range(300):
        least, pick = chance.randint(0, 2), chance.choice
        stage = WorkerSpec(
            "work",
            (least, least + chance.randint(1, 50)),
            pick([1, 16]),
            pick([None, STAGE.deadline]),
            pick([None, 0.01, 100]),
            pick([False, True]),
        )
        memories, instances, now = {}, 0, 0.0
        for _ in range(20):
            now += pick([0.01, 1, 100])
            waiting, in_flight = pick([0, 0, 1, 10**7]), pick([0, 0, 1, 40])
            reading = Reading(
                Profile(pick([0, 0.1, 45]), pick([None, 1e-4, 1, 1e9]), pick([0, 1])),
                instances,
                chance.randint(0, instances),
                waiting,
                in_flight,
                loads={
                    "b": Load(
                        now - pick([0, 100, 1000]), waiting + in_flight, pick([0, 50]), pick([0, 10**8])
                    )
                },
                failing=pick([False, True]),
                stalled=pick([0, 500]),
                throughput=pick([0, 1000]),
            )
            decisions, memories = decide([stage], {"work": reading}, memories, now, pick([None, 0, 2]))
            instances, reason = decisions["work"]
            assert stage.scale[0] <= instances <= stage.scale[1]
            assert instances or not (waiting or in_flight)
            assert reason


def test_two_workers_that_grow_together_share_the_cores():
    busy = backlog(16_000, profile=Profile(1, 10, cpu=1), instances=1, ready=1, cpu=1)
    decisions, _ = decide([STAGE, STAGE._replace(name="other")], {"work": busy, "other": busy}, {}, 0, 4)
    assert sum(each.instances for each in decisions.values()) == 4


def test_a_backlog_gets_an_instance_even_if_every_reading_comes_late():
    assert sizes([backlog(16_000, fresh=False)] * 3) == [1, 1, 1]


@pytest.mark.parametrize(("cpu", "others", "expected"), [(1, 0, 4), (0.01, 0, 4), (1, 2, 2), (1, 4, 1)])
def test_a_deadline_with_time_to_spare_still_uses_a_machines_idle_cores(cpu, others, expected):
    readings = {"work": backlog(500, profile=Profile(1, 10, cpu=cpu)), "other": Reading(PROFILE, cpu=others)}
    assert decide([STAGE, STAGE._replace(name="other")], readings, {}, 0, 4)[0]["work"].instances == expected
    assert one(readings["work"]).instances == 1, "instances that are paid for are still paced"


@pytest.mark.parametrize(("deadline", "expected"), [(None, 8), (Deadline.parse("90% in 1h"), 7)])
def test_cores_that_no_deadline_needs_do_not_hold_back_a_worker_whose_deadline_does(deadline, expected):
    stages, profile = [WorkerSpec("batch", (0, 8), deadline=deadline), STAGE], Profile(1, 10, cpu=1)
    readings = {"batch": backlog(16_000, 0, profile, instances=8, ready=8, cpu=8), "work": Reading(profile)}
    _, memories = decide(stages, readings, {}, 0, 8)
    decisions, _ = decide(stages, readings | {"work": backlog(16_000, 0, profile)}, memories, 0, 8)
    assert decisions["work"].instances == expected


@pytest.mark.parametrize(
    ("bursts", "start_up", "deadline", "instances"),
    [
        ([20_000], 0.1, "90% in 2m", 19),
        ([20_000], 45, "90% in 2m", 44),
        ([20_000, 1000], 0.1, "90% in 2m", 20),
        ([20_000], 45, None, 23),
    ],
)
def test_the_worked_examples_of_the_page_on_scaling_hold(bursts, start_up, deadline, instances):
    loads = {size: Load(0, size) for size in bursts}
    reading = Reading(Profile(start_up, rate=10), waiting=sum(bursts), loads=loads)
    assert one(reading, STAGE._replace(deadline=deadline and Deadline.parse(deadline))).instances == instances
