"""Publishing from the processes that Python sites run in: threads, greenlets, and servers that fork."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import pytest

from fanline import App
from tests.support import emulators, stacks

SITE = """
from fanline import Row

texts, table = app.topic("texts", str), app.table("visits")
app.worker(texts, name="work")(print)

def visit():
    texts.publish("one")
    texts.publish_many(["two", "three"])
    texts.publish(os.urandom(150_000).hex())
    app.wait(texts.apublish("five"))
    app.wait(table.put([row := Row(os.urandom(8).hex(), "visit", b"seen")]))
    assert app.wait(table.get([row[:2]]))[0].value == b"seen"
    assert app.wait(asyncio.to_thread(os.getpid)) == os.getpid()

def wsgi(environment, respond):
    visit()
    respond("200 OK", [("content-length", "8")])
    return [b"%8d" % os.getpid()]
"""
MESSAGES_A_VISIT = 5
PATCH = {
    "gevent": "import gevent as green, gevent.monkey; gevent.monkey.patch_all()",
    "gevent-not-threads": "import gevent as green, gevent.monkey; gevent.monkey.patch_all(thread=False)",
    "eventlet": "import eventlet as green; green.monkey_patch()",
}


@pytest.fixture(params=["sqlite", "aws"])
def visits(request, project, point_aws_at):
    """Writes the site, and gives a function that counts the visits whose messages are queued."""
    url = str(project.folder / "store")
    if request.param == "aws":
        point_aws_at(endpoint := request.getfixturevalue("ministack"))
        project.env = {name: value for name, value in project.env.items() if not name.startswith("AWS_")}
        project.env |= emulators.aws_environment(endpoint)
        url = f"aws://h{os.urandom(4).hex()}"
    project.env["FANLINE_URL"] = url
    project.write(SITE)
    with closing(App("demo", url=url)) as app:
        app.worker(app.topic("texts", str), name="work")(print)
        if request.param == "aws":
            stacks.create_for(endpoint, url, app)
        app.client.call(lambda store: store.subscribe())
        yield lambda: app.client.call(lambda store: store.broker.depth())["work"].waiting / MESSAGES_A_VISIT


def play(project, *parts):
    said = project.python("-W", "ignore", "-c", "\n".join(map(textwrap.dedent, parts)))
    assert not said.stderr
    return said.stdout


def test_threads_publish_at_once_and_so_does_an_exit_hook(project, visits):
    source = """
    import atexit
    from concurrent.futures import ThreadPoolExecutor
    from app import visit
    atexit.register(visit)
    list(ThreadPoolExecutor(8).map(lambda _: visit(), range(8)))
    """
    play(project, source)
    assert visits() == 9


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(pytest.param(patch, "", id=f"{name}-first") for name, patch in PATCH.items()),
        *(pytest.param("", PATCH[name], id=f"{name}-late") for name in ("gevent", "eventlet")),
        *(
            pytest.param(f"import {name} as green", "", id=f"{name}-unpatched")
            for name in ("gevent", "eventlet")
        ),
    ],
)
@pytest.mark.slow
def test_greenlets_publish_at_once(project, visits, before, after):
    source = """
    def request():
        visit()
        assert asyncio._get_running_loop() is None

    for each in [green.spawn(request) for _ in range(8)]:
        each.get() if green.__name__ == "gevent" else each.wait()
    """
    play(project, before, "from app import *; visit()", after, source)
    assert visits() == 9


@pytest.mark.parametrize("patch", PATCH.values(), ids=PATCH)
def test_other_greenlets_run_while_one_waits(project, patch):
    project.write("")
    source = """
    from app import *
    seen = []

    async def until_another_has_run():
        while not seen:
            await asyncio.sleep(0.001)
        return seen

    green.spawn(lambda: seen.append(asyncio._get_running_loop()))
    print(app.wait(until_another_has_run()))
    """
    assert play(project, patch, source) == "[None]\n"


@pytest.mark.parametrize("is_late", [False, True], ids=["first", "late"])
@pytest.mark.parametrize("name", ["gevent", "eventlet"])
@pytest.mark.slow
def test_other_greenlets_run_while_some_wait_for_sqlites_lock(project, name, is_late):
    project.write(SITE)
    source = """
    import sqlite3
    rival = sqlite3.connect(".fanline/demo.db")
    rival.execute("BEGIN IMMEDIATE")
    green.spawn(lambda: (time.sleep(0.1), rival.rollback()))
    for each in [green.spawn(visit) for _ in range(3)]:
        each.get() if green.__name__ == "gevent" else each.wait()
    """
    parts = [PATCH[name], "from app import *; visit()"]
    project.python("-c", "\n".join([*(parts[::-1] if is_late else parts), textwrap.dedent(source)]))
    assert [row["waiting"] for row in project.json("status", "app.py")] == [4 * MESSAGES_A_VISIT]


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_a_parent_and_its_forks_publish_side_by_side_and_outlive_each_other(project, visits, fork):
    if "ctypes" in fork and sys.version_info >= (3, 14):
        pytest.skip(
            "Python 3.14 can crash after any fork that it was not told of, if the parent had a thread"
        )
    source = f"""
    import ctypes, sys
    from app import *

    for _ in range(2):
        visit()
        children = []
        for _ in range(2):
            if not (pid := {fork}()):
                visit()
                sys.exit()
            children.append(pid)
        visit()
        assert (statuses := [os.waitpid(pid, 0)[1] for pid in children]) == [0, 0], statuses
    visit()
    """
    play(project, source)
    assert visits() == 9


@pytest.mark.slow
def test_a_signal_handler_can_publish_at_any_point_of_the_first_publish(project, visits):
    source = """
    import sys
    from app import *

    def first_publish(line):
        lines = 0

        def trace(frame, event, _):
            nonlocal lines
            is_ours = str(frame.f_globals.get("__name__")).startswith("fanline.")
            if event == "line" and (is_ours or frame.f_code.co_name == "<module>"):
                lines += 1
                if lines == line:
                    signal.raise_signal(signal.SIGUSR1)
            return trace

        def handle(*_):
            texts.publish_many(["a", "b" * 300_000])
            app.wait(texts.apublish("c"))

        signal.signal(signal.SIGUSR1, handle)
        sys.settrace(trace)
        texts.publish("d" * 300_000)
        app.wait(texts.apublish("e"))
        sys.settrace(None)
        return lines >= line

    import aiohttp, botocore.session  # Once, and not in each fork.
    for line in range(1, 100_000, STEP):
        if not (pid := os.fork()):
            os._exit(0 if first_publish(line) else 7)
        if status := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            break
    print(status, (line - 1) // STEP)
    """
    step = 61 if project.env["FANLINE_URL"].startswith("aws") else 11
    status, interrupted = map(int, play(project, f"STEP = {step}", source).split())
    assert status == 7 and interrupted > 5
    assert visits() == pytest.approx(interrupted + 2 / MESSAGES_A_VISIT)


GUNICORN = "-m gunicorn site_:wsgi --bind fd://{fd} --workers 2 --no-control-socket --preload -k "
SERVERS = {
    "gunicorn-sync": GUNICORN + "sync",
    "gunicorn-gthread": GUNICORN + "gthread --threads 4",
    "gunicorn-gevent": GUNICORN + "gevent",
    "uwsgi": "uwsgi_.py --master --processes 2 --threads 2 --die-on-term --http-socket fd://{fd} --module site_:wsgi"
    + (" --py-call-uwsgi-fork-hooks" if sys.version_info >= (3, 14) else ""),
}


@pytest.mark.parametrize("command", SERVERS.values(), ids=SERVERS)
def test_a_prefork_server_publishes_in_each_worker_after_its_master_has(project, visits, command):
    def get(_):
        with closing(HTTPConnection(*listener.getsockname(), timeout=20)) as connection:
            connection.request("GET", "/")
            return int(connection.getresponse().read())

    (project.folder / "site_.py").write_text("from app import *; visit()")
    (project.folder / "uwsgi_.py").write_text("import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])")
    with socket.create_server((emulators.HOST, 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, *command.format(fd=listener.fileno()).split()],
            cwd=project.folder,
            env=project.env,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        try:
            with ThreadPoolExecutor(6) as pool:
                assert server.pid not in set(pool.map(get, range(12)))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
    assert visits() == 13
