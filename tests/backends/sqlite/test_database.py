import asyncio
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from subprocess import PIPE

import pytest

from fanline import App, Reject, Row, StoreError
from fanline.backends.sqlite.connection import LOOK_EVERY, Step
from fanline.backends.sqlite.database import Aborted, Database


def outside(app):
    """A connection such as another program would have."""
    path = Path(app.client.url, "demo.db")
    return closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


@pytest.fixture
def seen():
    return []


@pytest.fixture
def jobs(app, seen):
    app.worker(jobs := app.topic("jobs"), name="take")(seen.append)
    return jobs


def test_a_lock_is_waited_for_and_one_that_lasts_is_a_clear_error(app, jobs, seen, monkeypatch):
    jobs.publish(1)
    with outside(app) as other:
        other.execute("BEGIN IMMEDIATE")
        with (
            monkeypatch.context() as patch,
            pytest.raises(StoreError, match="another program has kept it locked"),
        ):
            patch.setattr("fanline.backends.sqlite.database.PATIENCE", 0.1)
            jobs.publish(2)
        threading.Timer(0.1, other.rollback).start()
        jobs.publish(3)
    app.run_until_idle()
    assert seen == [1, 3]


def full_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))


@pytest.mark.parametrize("size", [5000, 1_000_000], ids=["in the database", "in a blob"])
def test_a_full_disk_is_a_clear_error_and_loses_nothing_that_was_acknowledged(project, app, jobs, seen, size):
    project.write(f"""
        from fanline import StoreError
        app.worker(jobs := app.topic("jobs"), name="take")(print)
        try:
            for n in range(1000):
                jobs.publish([n, os.urandom({size} if n > 2 else 1).hex()])
        except StoreError as error:
            print(n, error)
    """)
    count, said = project.python("app.py", preexec_fn=full_disk).stdout.split(" ", 1)
    assert "free space" in said or "File too large" in said
    app.run_until_idle()
    assert [n for n, _ in seen] == list(range(int(count))) and int(count) >= 3
    assert not list(project.folder.glob(".fanline/*.blobs/*"))


def test_forked_children_publish_beside_their_parent(project, app, jobs, seen):
    project.write("""
        import threading
        app.worker(jobs := app.topic("jobs"), name="take")(print)
        publish = lambda start: [jobs.publish(start + n) for n in range(50)]
        publish(0)
        (thread := threading.Thread(target=publish, args=(50,))).start()
        for start in (100, 150, 200):
            if not os.fork():
                publish(start)
                app.close()
                os._exit(0)
        thread.join()
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
        publish(250)
    """)
    project.python("app.py")
    app.run_until_idle()
    assert sorted(seen) == list(range(300))
    with outside(app) as other:
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_write_that_fails_takes_no_other_in_its_group_with_it(tmp_path):
    async def main():
        database, insert = Database(tmp_path / "file.db"), "INSERT INTO queues (name) VALUES (?1)"
        writes = [database.write(Step(insert, [(name,)])) for name in "aab"]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [list, Aborted, list]
        assert database.select("SELECT name FROM queues") == [("a",), ("b",)]
        database.close()

    asyncio.run(main())


def test_a_corrupt_message_is_a_dead_letter_with_its_bytes_and_holds_nothing_back(app, pipeline):
    events, seen = app.topic("events", order_by="key"), []
    app.worker(events, name="take")(seen.append)
    run = pipeline(app)
    events.publish_many({"key": "k", "n": n} for n in range(2))
    with outside(app) as other:
        other.execute("UPDATE messages SET envelope = x'c1ff' WHERE state = 0")
    [dead] = run.run().dead()
    assert dead.message == b"\xc1\xff" and "not a message that Fanline wrote" in dead.reason
    assert seen == [{"key": "k", "n": 1}]


def test_a_message_of_another_type_is_a_dead_letter_and_its_batch_goes_on(app, pipeline):
    batches = []
    app.worker(app.topic("jobs", int), name="take", batch=5)(batches.append)
    run = pipeline(app)
    foreign = App("demo", url=app.client.url)
    foreign.topic("jobs").publish_many([1, "two", 3])
    foreign.close()
    [dead] = run.run().dead()
    assert (dead.message, batches) == (b'"two"', [[1, 3]])
    assert "not a valid int" in dead.reason


def test_in_time_only_dead_letters_are_left(app, pipeline):
    parts = app.topic("parts")
    app.worker(parts, name="once", idempotent=True, deadline="90% in 1m")(lambda part: None)
    app.worker(parts, name="fussy", where={"key": 1})(lambda part: Reject("no"))
    app.join(parts, key="key", member="n", expect=2, name="gather", on_timeout=lambda *_: None)(
        lambda _: None
    )
    run = pipeline(app)
    with app.burst("b"):
        parts.publish_many({"key": key, "n": n} for key, n in [(0, 0), (0, 1), (1, 0)])
    app.wait(app.table("mine").put([Row("p", "s", b"", expires=run.now + 1)]))
    run.advance("31d").received(parts)
    app.client.call(lambda store: store.prune())
    with outside(app) as other:
        counts = [
            other.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in ("rows", "messages")
        ]
    assert counts == [0, len(run.dead())] == [0, 1]


def test_a_file_that_is_newer_or_is_no_database_is_refused(app, jobs):
    jobs.publish(1)
    app.close()
    with outside(app) as other:
        other.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreError, match=r"has format 99.*upgrade"):
        jobs.publish(1)
    other = App("text", url=app.client.url)
    Path(app.client.url, "text.db").write_text("not a database\n" * 100)
    with pytest.raises(StoreError, match="point FANLINE_URL at another folder"):
        other.topic("jobs").publish(1)


def test_a_store_that_was_deleted_takes_no_more_messages(app, jobs):
    jobs.publish(1)
    shutil.rmtree(app.client.url)
    time.sleep(LOOK_EVERY)
    for _ in range(2):
        with pytest.raises(StoreError, match="was deleted or replaced"):
            jobs.publish(2)


def test_a_daemon_that_outlives_its_parent_deletes_nobodys_messages(app, jobs, seen):
    jobs.publish(0)
    start = f"import os, sys, fanline; app = fanline.App('demo', url={app.client.url!r}); jobs = app.topic('jobs')"
    daemonize = """
jobs.publish(1)
if not os.fork():
    sys.stdin.read()
    print(jobs.publish(3))
app.close()
"""
    app.close()
    with subprocess.Popen([sys.executable, "-c", start + daemonize], stdin=PIPE, stdout=PIPE) as parent:
        parent.wait(30)
        subprocess.run([sys.executable, "-c", f"{start}; jobs.publish(2); os._exit(0)"], check=True)
        parent.stdin.close()
        assert parent.stdout.read()
    app.run_until_idle()
    assert seen == [0, 1, 2, 3]


def test_status_says_that_the_disk_is_full_until_space_is_freed(project):
    (project.folder / ".fanline").mkdir()
    project.write("""
        import subprocess, sys
        app.worker(app.topic("jobs"), name="take")(print)
        if __name__ == "__main__":
            app.topics["jobs"].publish(1)  # It keeps the store open, as a worker would.
            for change in ("cat /dev/zero > .fanline/filler", "rm .fanline/filler"):
                subprocess.run(f"{change}; '{sys.executable}' -m fanline status app.py; echo END", shell=True)
    """)
    on_a_small_disk = 'mount -t tmpfs -o size=20m disk .fanline && "$0" app.py'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", on_a_small_disk, sys.executable]
    done = subprocess.run(command, cwd=project.folder, env=project.env, capture_output=True, text=True)
    if done.stderr.startswith(("unshare:", "mount:")):
        pytest.skip(done.stderr)
    full, freed, _ = done.stdout.split("END")
    assert "take" in full and "is full, with 0 MB free" in full
    assert "take" in freed and "is full" not in freed


@pytest.mark.parametrize("count", [2, 24, 25, 26, 50, 77])
def test_any_number_of_staged_rows_run_in_order_with_their_own_values(tmp_path, count):
    rows = [(number, str(number)) for number in range(count)]
    step = Step("INSERT INTO results VALUES (?1 || '/' || ?2)", rows, has_results=True)
    with closing(Database(tmp_path / "staged.db")) as database:
        assert database.commit(step) == [f"{number}/{number}" for number in range(count)]
