import gc

import pytest

REPORTING = """
import gc
jobs = app.topic("jobs", int)

@app.worker(jobs, scale=(0, 1))
def work(job):
    gc.collect()
    note("seen", gc.get_threshold()[0])
    time.sleep(0.4)
    note("seen", gc.get_threshold()[0])
"""
COMMANDS = [("work", "app.py", "work", "--until-idle"), ("run", "app.py", "--until-idle")]


@pytest.mark.parametrize("command", COMMANDS, ids=["work", "run"])
def test_a_threshold_that_the_app_sets_is_kept(project, command):
    project.write(REPORTING + "gc.set_threshold(700)")
    project.publish("jobs", [1])
    project.run(*command)
    assert project.notes("seen") == ["700", "700"]


def test_a_program_that_embeds_fanline_keeps_its_collector(project):
    project.write(REPORTING)
    source = "from app import *; jobs.publish(1); app.run_until_idle(); print(gc.get_freeze_count() - frozen)"
    assert project.python("-c", "import gc; frozen = gc.get_freeze_count();" + source).stdout == "0\n"
    assert project.notes("seen") == [str(gc.get_threshold()[0])] * 2


@pytest.mark.parametrize("command", COMMANDS, ids=["work", "run"])
def test_many_objects_are_walked_seldom_but_a_slow_handlers_cycles_do_not_pile_up(project, command):
    project.write("""
    import gc, weakref
    class Image: pass
    images = weakref.WeakSet()

    @app.worker(app.topic("jobs", int), scale=(0, 1))
    def work(job):
        before = gc.get_stats()[0]["collections"]
        held = [[] for _ in range(200_000)]
        note("collections", gc.get_stats()[0]["collections"] - before)
        del held
        for _ in range(12):
            images.add(image := Image())
            image.itself = image
            del image
            tiles = [[] for _ in range(2500)]
            del tiles
            time.sleep(0.12)
        note("kept", len(images))
        if not (pid := os.fork()):
            gc.collect()
            note("forked", gc.get_threshold()[0])
            os._exit(0)
        os.waitpid(pid, 0)
    """)
    project.publish("jobs", [1])
    project.run(*command)
    assert int(*project.notes("collections")) < 40
    assert project.notes("forked") == [str(gc.get_threshold()[0])]
    is_incremental = gc.get_threshold()[2] == 0  # Python 3.14's collector lets them pile up, tuned or not.
    assert is_incremental or int(*project.notes("kept")) < 6
