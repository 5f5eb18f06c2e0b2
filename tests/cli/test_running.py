import signal
from collections import Counter

import pytest

from tests.support.commands import until

THREE = """
    jobs = app.topic("jobs")
    for name in "abc":
        app.worker(jobs, name=name)(lambda job, name=name: note(name, os.getpid()))
"""


@pytest.mark.parametrize("command", [("run", "app.py", "--only", "a, b"), ("work", "app.py", "a,b", "a")])
def test_only_the_workers_that_are_named_run(project, command):
    project.write(THREE)
    project.publish("jobs", [1])
    project.run(*command, "--until-idle")
    assert [len(project.notes(name)) for name in "abc"] == [1, 1, 0]
    assert (project.notes("a") == project.notes("b")) == (command[0] == "work")
    assert project.json("status", "app.py")[2]["waiting"] == 1
    assert 'did you mean "a"' in project.error("run", "app.py", "--only", "aa", code=2)


@pytest.mark.parametrize("command", [("run", "app.py"), ("work", "app.py", "take")])
@pytest.mark.parametrize("limit", ["max_messages=10", "max_memory='150MB'"])
@pytest.mark.slow
def test_an_instance_is_replaced_at_its_limit_and_no_message_notices(project, command, limit):
    project.write(f"""
        life, leak = os.urandom(8).hex(), []

        @app.worker(app.topic("jobs"), scale=(0, 1), {limit})
        def take(job):
            leak.append(b"x" * 10_000_000)
            time.sleep(0.05)
            note("seen", f"{{life}} {{job}} {{current().attempt}}")
    """)
    project.publish("jobs", range(25))
    assert "replacing process" in project.run(*command, "--until-idle").stderr
    lives, jobs, attempts = zip(*map(str.split, project.notes("seen")), strict=True)
    assert sorted(map(int, jobs)) == list(range(25)) and set(attempts) == {"1"}
    counts = list(Counter(lives).values())
    assert counts == [10, 10, 5] if "messages" in limit else max(counts) <= 15


def test_closing_the_terminal_ends_what_a_reloader_started(project):
    project.write("app.worker(app.topic('jobs'), name='take', scale=(1, 1))(lambda job: note('seen', job))")
    project.publish("jobs", [1])
    process = project.start("run", "app.py", "--reload")
    until(lambda: project.notes("seen"))
    process.send_signal(signal.SIGHUP)
    assert process.wait(30) == 0
    assert project.json("status", "app.py")[0]["instances"] == 0


def test_a_change_of_the_source_reloads_even_after_a_mistake(project):
    source = "app.worker(app.topic('jobs'), name='take')(lambda job: note('seen', {}))"
    project.write(source.format("'first'"))
    project.publish("jobs", [1])
    process = project.start("run", "app.py", "--reload")
    try:
        until(lambda: project.notes("seen") == ["first"])
        project.write(source.format("("))
        until(lambda: "SyntaxError" in "".join(project.notes("log")))
        project.write(source.format("'second'"))
        project.publish("jobs", [2])
        until(lambda: project.notes("seen") == ["first", "second"])
    finally:
        process.terminate()
        assert process.wait(30) == 0  # As `run` does without --reload.
    assert project.json("status", "app.py")[0]["instances"] == 0


def test_a_limit_on_messages_leaves_no_batch_waiting_for_its_window(project):
    project.write("""
        @app.worker(app.topic("jobs"), batch=4, window="1h", max_messages=6)
        def take(jobs):
            note("seen", len(jobs))
    """)
    project.publish("jobs", range(8))
    project.run("work", "app.py", "take", "--until-idle")
    assert project.notes("seen") == ["4", "4"]


def test_an_apps_own_logging_does_not_silence_failures_or_the_level_that_is_asked_for(project):
    project.write("""
        import logging.config
        handlers = {"out": {"class": "logging.StreamHandler"}}
        logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": ["out"]}})
        app.worker(app.topic("jobs"), name="take", attempts=1, max_messages=1)(lambda job: 1 / job)
    """)
    project.publish("jobs", [0])
    project.env["FANLINE_LOG"] = "info"
    log = project.run("work", "app.py", "take", "--until-idle").stderr
    assert log.count("went to dead letters") == log.count("replacing process") == 1
