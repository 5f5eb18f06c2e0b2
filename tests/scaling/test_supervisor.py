import os
import resource
import signal
import sqlite3
import textwrap
from contextlib import closing

import psutil
import pytest

from fanline.scaling import history, records
from fanline.scaling.supervisor import MOST_FAILURES
from tests.support.commands import until
from tests.support.supervised import is_alive

GATED = """
    @app.worker(jobs, scale=(0, 1))
    def work(job):
        note("began", job)
        wait_for("gate")
        note("ended", job)
"""


def values(events):
    return sorted(value for value, _, _ in events)


def test_a_worker_sleeps_until_work_arrives_and_again_after_it(scaled):
    app = scaled(GATED)
    supervisor = app.supervise()
    assert app.status()["work"]["reason"] == "nothing to do"
    assert not app.instances(supervisor)
    app.release()
    app.publish(1)
    [(_, pid, _)] = until(lambda: app.events("ended"))
    assert app.instances(supervisor) == [pid]
    until(lambda: not app.instances(supervisor))
    assert app.app.client.call(records.read)["work"].profile.rate > 0


def test_a_killed_instance_is_replaced_and_so_is_the_fork_server(scaled):
    app = scaled(GATED, FANLINE_LEASE="0.5s")
    supervisor = app.supervise()
    app.publish(1)
    [(_, first, _)] = until(lambda: app.events("began"))
    os.kill(first, signal.SIGKILL)
    [(_, second, _)] = until(lambda: app.events("began")[1:])
    assert f"process {first} ended with signal 9" in app.log
    psutil.Process(supervisor.pid).children()[0].kill()
    os.kill(second, signal.SIGKILL)
    app.release()
    [(_, third, _)] = until(lambda: app.events("ended"))
    assert third not in (first, second)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_handler_finish_and_starts_no_other(scaled, number):
    app = scaled(GATED)
    supervisor = app.supervise()
    app.publish(1, 2)
    until(lambda: app.events("began"))
    family = psutil.Process(supervisor.pid).children(recursive=True)
    os.killpg(supervisor.pid, number)  # As a terminal would.
    until(lambda: "stopping" in app.log)
    assert app.status()["work"]["in_flight"] == 1
    app.release()
    assert supervisor.wait() == 0
    assert values(app.events("began")) == values(app.events("ended")) == [1]
    assert not any(is_alive(each.pid) for each in family)


def test_a_second_signal_ends_everything_at_once(scaled):
    app = scaled(GATED)
    supervisor = app.supervise()
    app.publish(1)
    until(lambda: app.events("began"))
    family = psutil.Process(supervisor.pid).children(recursive=True)
    supervisor.terminate()
    until(lambda: "stopping" in app.log)
    supervisor.terminate()
    assert supervisor.wait() == 130
    until(lambda: not any(is_alive(each.pid) for each in family))


@pytest.mark.parametrize("finishes", [True, False])
def test_killing_the_supervisor_leaves_no_orphan_even_if_a_handler_never_returns(scaled, finishes):
    app = scaled(GATED, FANLINE_LEASE="10s" if finishes else "0.5s")
    supervisor = app.supervise()
    app.publish(1)
    until(lambda: app.events("began"))
    family = psutil.Process(supervisor.pid).children(recursive=True)
    supervisor.kill()
    supervisor.wait()
    if finishes:
        app.release()
    until(lambda: not any(is_alive(each.pid) for each in family))
    assert len(app.events("ended")) == finishes


def test_of_two_supervisors_one_acts_and_the_other_takes_over_when_it_dies(scaled):
    app = scaled(GATED)
    first, second = app.supervise(), app.supervise()
    app.publish(1, 2, 3)
    [(_, pid, _)] = until(lambda: app.events("began"))
    assert app.status()["work"]["instances"] == 1
    assert (app.instances(first), app.instances(second)) == ([pid], [])
    first.kill()
    first.wait()
    app.release()
    until(lambda: len(app.events("ended")) == 3)
    assert values(app.events("began")) == [1, 2, 3]
    app.publish(4)
    until(lambda: app.events("ended")[-1][1] in app.instances(second))


def test_supervisors_with_different_workers_run_every_worker_between_them_and_each_once(scaled):
    def source(*names):
        return "\n".join(GATED.replace("def work", f"def {name}") for name in names)

    app = scaled(source("shared", "removed"))
    old = app.supervise()
    app = scaled(source("shared", "added"))
    new = app.supervise()
    # The instances of both load this one file.
    app.file.write_text(app.file.read_text() + textwrap.dedent(source("removed")))
    app.publish(1)
    until(lambda: len(app.events("began")) == 3)
    assert (len(app.instances(old)), len(app.instances(new))) == (2, 1)
    until(lambda: [record.wanted for record in app.app.client.call(records.read).values()] == [1, 1, 1])
    until(lambda: len(app.app.client.call(lambda store: history.between(store, 0, 2**33))[-1].levels) == 3)
    app.release()
    old.terminate()
    assert old.wait() == 0
    app.publish(2)
    until(lambda: values(app.events("ended")) == [1, 1, 1, 2, 2])
    assert app.app.client.call(lambda store: store.broker.depth())["removed"].waiting == 1


def test_an_outage_at_the_start_or_later_ends_no_supervisor_even_one_that_is_meant_to_end(
    scaled, monkeypatch
):
    monkeypatch.setattr("fanline.backends.sqlite.database.PATIENCE", 0.05)  # This process loads the app too.
    app = scaled(
        GATED
        + """
    from fanline.backends.sqlite import database
    database.PATIENCE = 0.05
    """,
        FANLINE_LEASE="1s",
    )
    app.publish(1)
    app.file.write_text(app.file.read_text() + 'app.worker(jobs, name="added")(print)')
    with closing(sqlite3.connect(app.folder / "store/scaled.db", timeout=30)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        supervisor = app.start("run", "--until-idle")
        until(lambda: "waiting for the store" in app.log)
        rival.rollback()
        until(lambda: app.events("began"))
        rival.execute("BEGIN IMMEDIATE")
        until(lambda: app.log.count("cannot read the queues") >= MOST_FAILURES)
    app.release()
    assert supervisor.wait() == 0, app.log
    assert values(app.events("ended")) == [1]


def test_a_worker_that_crashes_on_start_backs_off_and_is_reported(scaled):
    app = scaled(
        GATED
        + """
    @app.on_startup()
    def connect():
        note("tried")
        if not (HERE / "gate").exists():
            raise RuntimeError("no database")
    """
    )
    app.publish(1)
    ended = app.call("run", "--until-idle")
    assert ended.returncode == 1
    assert "no database" in ended.stderr
    assert 'worker "work" cannot start' in ended.stderr
    first, second, third = (at for _, _, at in app.events("tried"))
    assert second - first >= 0.1
    assert third - second >= 0.2
    app.supervise()
    until(lambda: app.status()["work"]["reason"].endswith("status 1 while starting"))
    app.release()
    until(lambda: app.events("ended"))


def test_a_fleet_grows_for_a_backlog_and_shrinks_around_a_running_handler(scaled):
    app = scaled("""
    @app.worker(jobs, scale=(0, 4))
    def work(job):
        note("began", job)
        wait_for("gate" if job else "last")
        note("ended", job)
    """)
    supervisor = app.supervise()
    app.publish(1, 2, 3, 0, 4, 5, 6, 7, 8, 9)
    until(lambda: len(app.events("began")) == 4)
    assert len(app.instances(supervisor)) == 4
    app.release()
    [slow] = [pid for job, pid, _ in app.events("began") if job == 0]
    until(lambda: app.instances(supervisor) == [slow])
    app.release("last")
    until(lambda: len(app.events("ended")) == 10)
    assert values(app.events("began")) == list(range(10))


def test_later_stages_start_while_the_first_is_still_working(scaled):
    app = scaled("""
    middle, end, other = (app.topic(name, int) for name in ("middle", "end", "other"))
    app.worker(jobs, to=middle, name="first")(lambda job: wait_for("gate"))
    app.worker(middle, to=end, name="second")(lambda job: job)
    app.worker(end, name="third")(lambda job: None)
    app.worker(other, name="unrelated")(lambda job: None)
    app.worker(other, name="constant", scale=(1, 2))(lambda job: None)
    """)
    app.supervise()
    app.publish(1)
    awake = ("first", "second", "third", "constant")
    until(lambda: all(row["instances"] for name, row in app.status().items() if name in awake))
    status = until(lambda: (found := app.status())["third"]["wanted"] and found)
    assert status["third"]["reason"] == "warming ahead of work"
    assert (status["constant"]["instances"], status["constant"]["reason"]) == (1, "always on")
    assert status["unrelated"]["instances"] == 0
    app.file.write_text(app.file.read_text() + 'app.worker(other, name="added")(lambda job: None)')
    assert "restart" in app.status()["added"]["reason"]


def test_warm_holds_instances_until_it_is_cancelled_and_an_announcement_starts_one(scaled):
    app = scaled(GATED.replace("(0, 1)", "(0, 3)"))
    supervisor = app.supervise()
    with app.app.burst("expected"):
        app.app.topics["jobs"].announce(100)
    until(lambda: app.instances(supervisor))
    assert app.call("warm", "--for", "10m", "--instances", "2").returncode == 0
    until(lambda: len(app.instances(supervisor)) == 2)
    assert app.status()["work"]["reason"] == "warmed on request"
    assert app.call("warm", "--for", "0").returncode == 0
    until(lambda: len(app.instances(supervisor)) == 1)
    assert not app.events("began")


@pytest.mark.parametrize(("preload", "inherits"), [("1", True), ("0", False)])
def test_an_instance_inherits_libraries_and_loads_the_app_afresh(scaled, preload, inherits):
    source = """
    import sys
    INHERITED, LOADED_BY = "colorsys" in sys.modules, os.getpid()
    import colorsys

    @app.worker(jobs)
    def work(job):
        note("inherited", int(INHERITED))
        note("loaded", LOADED_BY)
        while time.process_time() < 0.6:
            pass
    """
    app = scaled(source, FANLINE_PRELOAD=preload)
    app.publish(1)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert app.call("run", "--until-idle").returncode == 0
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert values(app.events("inherited")) == [inherits and psutil.LINUX]
    [(loaded_by, pid, _)] = app.events("loaded")
    assert loaded_by == pid
    assert sum(after[:2]) - sum(before[:2]) >= 0.6, "the instance's CPU time is in its ancestors' account"


def test_warm_refuses_a_mistake_and_says_when_nothing_is_there_to_act_on_it(project):
    project.write('app.worker(app.topic("jobs"), name="work")(lambda job: None)')
    assert "the most is a day" in project.error("warm", "app.py", "--for", "2d", code=2)
    assert 'did you mean "work"' in project.error("warm", "app.py", "--for", "1m", "--worker", "wrk", code=2)
    assert "Nothing is scaling demo" in project.run("warm", "app.py", "--for", "1m").stderr


def test_an_app_that_changes_folder_and_leaves_a_thread_running_still_starts_and_ends(project):
    (project.folder / "inner").mkdir()
    project.env |= {"FANLINE_URL": str(project.folder / "store"), "FANLINE_LEASE": "0.5s"}
    source = """
    import threading
    os.chdir(Path(__file__).parent)
    app.on_startup()(lambda: threading.Thread(target=time.sleep, args=(100,), daemon=False).start())
    app.worker(app.topic("jobs"), name="work")(lambda job: note("done", job))
    """
    project.write(source, "inner/app.py")
    project.run("publish", "inner/app.py", "jobs", "-", input="1")
    assert "a thread is still running" in project.run("run", "inner/app.py", "--until-idle").stderr
    assert project.notes("inner/done") == ["1"]


def test_a_run_until_idle_includes_what_on_dead_publishes(project):
    project.write("""
        pages = app.topic("pages")
        app.worker(app.topic("jobs"), name="take", attempts=1)(lambda job: job // 0)
        app.worker(pages, name="page")(lambda job: note("paged", job))
        app.on_dead(lambda letter: time.sleep(0.5) or pages.publish(letter.message))
    """)
    project.publish("jobs", [7])
    project.run("run", "app.py", "--until-idle")
    assert project.notes("paged") == ["7"]
