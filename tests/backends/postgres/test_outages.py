import asyncio
import os
import signal

import psutil
import pytest

from fanline import backends
from fanline.backends.ports import DeadLetter, Delivery, Release, Row, Unavailable
from fanline.backends.postgres import server
from fanline.backends.postgres.connection import AsyncLink
from fanline.backends.postgres.statements import Statement
from fanline.backends.tables import update
from fanline.testing.suite.tools import message, nothing, take, values
from tests.support.commands import until
from tests.support.postgres import HOST, PASSWORD, Postgres
from tests.support.relay import Relay


@pytest.fixture
def relay(postgres, postgres_url):
    with Relay(postgres.port) as made:
        made.url = postgres_url.replace(f":{postgres.port}/", f":{made.port}/")
        yield made


def test_a_lost_reply_changes_no_answer(relay, on_backend):
    async def test(backend):
        table = backend.table
        relay.lose_reply_to = b".add("
        assert await table.add([(("p", "n"), 5)]) == [5] and not relay.lose_reply_to
        assert await table.add([(("p", "n"), 0)]) == [5]
        relay.lose_reply_to = b".put_if("
        claims = [(Row("p", "s", b"", version), None) for version in ("mine", "second")]
        assert await table.put_if(claims) == [True, False] and not relay.lose_reply_to

    on_backend(relay.url, test)


def test_an_update_applies_once_though_its_reply_is_lost_and_a_rival_writes_next(
    relay, postgres_url, on_backend, monkeypatch
):
    def append(text):
        return lambda row: (Row("p", "s", (row.value if row else b"") + text), None)

    async def test(backend):
        async def after_the_rival(where):
            monkeypatch.setattr(AsyncLink, "open", connect)
            await update(rival.table, ("p", "s"), append(b"b"))
            return await connect(where)

        await backend.table.get([("p", "s")])
        rival, connect = backends.connect(postgres_url, "shop"), AsyncLink.open
        monkeypatch.setattr(AsyncLink, "open", after_the_rival)
        relay.lose_reply_to = b".put_if("
        await update(backend.table, ("p", "s"), append(b"a"))
        await rival.close()
        assert AsyncLink.open is connect and sorted((await backend.table.range("p"))[0][1]) == [*b"ab"]

    on_backend(relay.url, test)


@pytest.mark.parametrize("call", [b".take(", b".leased("])
def test_a_receive_whose_reply_is_lost_uses_no_attempt(call, relay, on_backend):
    async def test(backend):
        await backend.broker.publish([message(1)])
        relay.lose_reply_to = call
        with pytest.raises(Unavailable):
            await take(backend, 1, lease=600)
        assert (await take(backend, 1))[0].attempt == 1

    on_backend(relay.url, test)


def test_a_receipt_from_before_a_failover_cannot_touch_a_message_that_reuses_its_numbers(
    postgres_url, conn, on_backend
):
    async def test(backend):
        await backend.broker.publish([message(1)])
        [receipt] = conn.execute("SELECT txid::text::bigint, seq FROM fanline_shop.messages")
        stale = Delivery(message(0), 1, receipt)
        await backend.broker.extend("q", [stale], 30)
        await backend.broker.release("q", [Release(stale, 600)])
        await backend.broker.dead_letter("q", [DeadLetter(stale, "", "", 1.0)])
        await backend.broker.ack("q", [stale])
        assert values(await backend.broker.receive("q", 1, 30)) == [1]

    on_backend(postgres_url, test)


def test_a_big_publish_that_is_stored_does_not_fail_for_its_tidying_up(relay, on_backend):
    async def test(backend):
        relay.lose_reply_to = b"blobs SET expires"
        await backend.broker.publish([message(os.urandom(300_000).hex())])
        assert not relay.lose_reply_to and await take(backend, 1)

    on_backend(relay.url, test)


def test_the_server_gives_up_on_the_sessions_of_a_machine_that_has_vanished(postgres_url, on_backend):
    asked = "SELECT max(setting::int), min(setting::int) FROM pg_settings WHERE name LIKE 'tcp_keepalives%'"
    [(most, least)] = on_backend(postgres_url, lambda backend: backend._pool.run(Statement(asked)))
    assert 0 < least <= most <= 15


def test_a_silent_link_is_an_outage_for_every_caller_within_the_time_limit(
    relay, shop, on_backend, monkeypatch
):
    async def test(backend):
        relay.is_silent = True
        with monkeypatch.context() as patch:
            patch.setattr(server, "TIME_LIMIT", 0.3)
            with pytest.raises(Unavailable, match="has not answered"):
                await backend.table.get([("p", "s")])
            with pytest.raises(Unavailable, match="has not answered"):
                jobs.publish(1)
        relay.is_silent = False
        assert await backend.table.get([("p", "s")]) == [None]

    shop.client.url, jobs = relay.url, shop.topic("jobs", int, may_drop=True)
    jobs.publish(0)
    on_backend(relay.url, test)
    jobs.publish(2)


def test_a_session_that_ends_with_a_last_message_and_a_reset_is_missed_at_once(postgres_url, on_backend):
    async def test(backend):
        [(pid,)] = await backend._pool.run(Statement("SELECT pg_backend_pid()"))
        session = psutil.Process(pid)
        until(lambda: session.status() == psutil.STATUS_SLEEPING)
        session.suspend()  # It then ends with the statement unread, which resets the connection.
        try:
            until(lambda: session.status() == psutil.STATUS_STOPPED)
            asking = asyncio.create_task(backend.table.get([("p", "s")]))
            await asyncio.sleep(0)
            session.terminate()
        finally:
            session.resume()
        session.wait(30)
        with pytest.raises(Unavailable):
            await asyncio.wait_for(asking, server.TIME_LIMIT / 2)

    on_backend(postgres_url, test)


def test_leases_outlive_a_crash_and_one_that_lapses_for_it_uses_no_attempt(own_postgres, on_backend):
    async def test(backend):
        await backend.broker.publish([message(1), message(2)])
        kept, lapsed = await take(backend, 2, lease=0.2)
        own_postgres.crash()
        with pytest.raises(Unavailable) as caught:
            await backend.broker.publish([message(3)])
        assert PASSWORD not in str(caught.value)
        await asyncio.sleep(0.2)
        own_postgres.start()
        assert not await backend.broker.receive("q", 10, lease=2)
        await backend.broker.ack("q", [kept])
        [again] = await take(backend, 1)
        assert (values([again]), again.attempt) == (values([lapsed]), 1) and await nothing(backend)

    on_backend(own_postgres.url(own_postgres.new_database()), test)


APP = """
@app.worker(app.topic("jobs", int), attempts=1, concurrency=4, scale=(0, 1))
def job(number):
    note("began", number)
    wait_for("go")
    note("done", f"{number} {current().attempt}")
"""


def test_a_killed_workers_lease_lapses(project, postgres_url):
    project.env |= {"FANLINE_URL": postgres_url, "FANLINE_LEASE": "1s"}
    project.write(APP.replace("attempts=1", "attempts=3"))
    project.publish("jobs", [7])
    worker = project.start("work", "app.py", "job")
    until(lambda: project.notes("began"))
    worker.send_signal(signal.SIGKILL)
    (project.folder / "go").touch()
    project.run("run", "app.py", "--until-idle")
    assert project.notes("done") == ["7 2"]


@pytest.mark.parametrize("fault", ["restart", "failover"])
@pytest.mark.slow
def test_fanline_run_waits_out_the_server_and_uses_no_attempts(fault, project, own_postgres):
    url = own_postgres.url(own_postgres.new_database())
    with Postgres(primary=own_postgres) as standby:
        both = url.replace("@", f"@{HOST}:{standby.port},")
        project.env |= {"FANLINE_URL": both, "FANLINE_LEASE": "2s"}
        project.write(APP)
        project.publish("jobs", range(20))
        supervisor = project.start("run", "app.py")
        until(lambda: len(project.notes("began")) == 4)
        [(written,)] = own_postgres.sql("SELECT pg_current_wal_lsn()")
        until(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])
        own_postgres.crash()
        until(lambda: "cannot renew" in "".join(project.notes("log")))
        (project.folder / "go").touch()
        until(lambda: "waiting for the store" in "".join(project.notes("log")))
        own_postgres.start() if fault == "restart" else standby.promote()
        project.publish("jobs", [20])
        until(lambda: len(project.notes("done")) >= 21, 60)
        assert sorted(project.notes("done")) == sorted(f"{number} 1" for number in range(21))
        assert supervisor.poll() is None and not project.json("dead", "app.py")
        assert PASSWORD not in "".join(project.notes("log"))


def test_a_process_that_is_being_replaced_waits_out_an_outage_and_repeats_nothing(own_postgres, project):
    project.env["FANLINE_URL"] = own_postgres.url(own_postgres.new_database())
    project.write("""
        jobs = app.topic("jobs")

        @app.worker(jobs, result="1h")
        def slow(job):
            note("slow", job)
            wait_for("down")

        @app.worker(jobs, max_messages=1)
        def quick(job):
            wait_for("slow")
    """)
    project.publish("jobs", [1])
    process = project.start("work", "app.py", "slow", "quick")
    until(lambda: sum(row["waiting"] + row["in_flight"] for row in project.json("status", "app.py")) == 1)
    own_postgres.crash()
    (project.folder / "down").touch()
    until(lambda: "slow: waiting for the store" in "".join(project.notes("log")))
    own_postgres.start()
    until(lambda: "replacing process" in "".join(project.notes("log")))
    assert process.poll() is None and project.notes("slow") == ["1"]
    assert not any(row["waiting"] + row["in_flight"] for row in project.json("status", "app.py"))
