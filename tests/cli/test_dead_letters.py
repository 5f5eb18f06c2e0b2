import os
import pty
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from fanline import App, Reject
from tests.support.commands import until


@pytest.fixture
def jobs(project, app):
    """Three dead letters in "take", whose ids begin with their messages."""
    project.write('app.worker(app.topic("jobs"), name="take")(print)')
    jobs = app.topic("jobs")

    @app.worker(jobs, attempts=1)
    def take(job):
        raise Reject("refused \x1b[2J") if job == "rejected" else KeyError(job)

    jobs.publish_many([jobs.message(job, id=f"{job}-id") for job in ("rejected", "mistaken")])
    with app.burst("nightly"):
        jobs.publish("overdue!", id="overdue!-id")
    app.run_until_idle()
    return jobs


def depth(app):
    return app.client.call(lambda store: store.broker.depth())["take"]


def test_list_and_show_give_the_reason_the_traceback_and_the_message(project, jobs):
    listed = project.run("dead", "app.py", "list").stdout
    assert "KeyError: 'mistaken'" in listed and "refused \\x1b[2J" in listed and "\x1b" not in listed
    shown = project.run("dead", "app.py", "show", "mistaken").stdout
    assert 'message   "mistaken"' in shown and "raise Reject(" in shown and "overdue" not in shown
    assert "no dead letter mist; give at least eight" in project.error("dead", "app.py", "show", "mist")
    assert 'did you mean "take"' in project.error("dead", "app.py", "list", "--worker", "tak", code=2)


def test_a_redrive_takes_only_what_its_filters_select(project, app, jobs):
    filters = "--worker", "take", "--error", "keyerror", "--burst", "nightly", "--since", "1h"
    assert project.json("dead", "app.py", "redrive", *filters) == [{"worker": "take", "redriven": 1}]
    assert project.run("work", "app.py", "take", "--until-idle").stdout == "overdue!\n"
    assert depth(app).dead == 2


def test_purge_asks_first(project, app, jobs):
    def answer(text):
        ours, theirs = pty.openpty()
        os.write(ours, text)
        command = [sys.executable, "-m", "fanline", "dead", "app.py", "purge", "--limit", "1"]
        subprocess.run(command, cwd=project.folder, env=project.env, stdin=theirs, timeout=60)
        os.close(ours), os.close(theirs)
        return depth(app).dead

    assert "Delete 3 dead letters for good?" in project.error("dead", "app.py", "purge")
    assert (answer(b"\n"), answer(b"y\n")) == (3, 2)
    project.run("dead", "app.py", "purge", "--yes")
    assert depth(app)[:5] == (0, 0, 0, 0, 0)


def test_purge_spares_what_dies_while_it_asks(project, app, jobs):
    project.write("""
        app.worker(jobs := app.topic("jobs"), name="first")(print)
        app.worker(jobs, name="take")(print)
    """)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "fanline", "dead", "app.py", "purge"]
    with subprocess.Popen(
        command, cwd=project.folder, env=project.env, stdin=theirs, stdout=theirs, stderr=theirs
    ):
        asked = b""
        while b"for good?" not in asked:
            asked += os.read(ours, 1000)
        with closing(App(app.name, url=app.client.url)) as later:
            later.worker(topic := later.topic("jobs"), name="first")(lambda job: Reject("no"))
            topic.publish("unseen")
            later.run_until_idle()
        os.write(ours, b"y\n")
    os.close(ours), os.close(theirs)
    assert [row["worker"] for row in project.json("dead", "app.py", "list")] == ["first"]


@pytest.mark.parametrize("option", ["--worker", "--error", "--since"])
def test_a_filter_that_a_script_left_empty_purges_nothing(project, app, jobs, option):
    project.run("dead", "app.py", "purge", "--yes", option, "", code=2)
    assert depth(app).dead == 3


def test_a_redrive_that_is_killed_loses_and_doubles_nothing(project, app):
    project.write('app.worker(app.topic("jobs"), name="take")(print)')
    app.worker(jobs := app.topic("jobs"), name="take")(lambda job: Reject("no"))
    jobs.publish_many(range(10_000))
    app.run_until_idle()
    redrive = project.start("dead", "app.py", "redrive")
    until(lambda: depth(app).waiting)
    redrive.send_signal(signal.SIGKILL)
    redrive.wait()
    assert depth(app).waiting + depth(app).dead == 10_000
    project.run("dead", "app.py", "redrive")
    assert (depth(app).waiting, depth(app).dead) == (10_000, 0)


def test_status_shows_a_queue_that_lost_its_worker_until_it_is_moved(project, jobs):
    project.write('app.worker(app.topic("jobs"), name="renamed")(print)')
    assert '"take" has lost its worker' in project.run("status", "app.py").stdout
    assert 'did you mean "take"' in project.error("queue", "app.py", "drop", "tak", code=2)
    assert "pass --yes" in project.error("queue", "app.py", "drop", "take")
    assert project.run("queue", "app.py", "move", "take", "--to", "renamed").stdout == "Moved 3 to renamed\n"
    assert [(row["worker"], row["waiting"]) for row in project.json("status", "app.py")] == [("renamed", 3)]
