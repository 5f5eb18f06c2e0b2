import asyncio
import socket
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import psutil
import psycopg
import pytest

from fanline import App, ConfigError, StoreError, backends, clock
from fanline._util import portal
from fanline.admin import Admin
from fanline.backends import payloads
from fanline.backends.ports import Subscription, Unavailable, Unreachable
from fanline.backends.postgres import pools
from fanline.testing.suite.tools import dead, message, nothing, take, values
from tests.support.commands import until
from tests.support.dashboard import Dashboard
from tests.support.postgres import HOST, PASSWORD, ROLE


def test_many_may_make_the_schema_at_once_and_nothing_is_put_outside_it(postgres_url, conn):
    async def start():
        backend = backends.connect(postgres_url, "shop")
        await backend.broker.ensure([Subscription("q", "t")])
        await backend.broker.publish([message(1)])
        await backend.close()

    async def all_start():
        await asyncio.gather(*(start() for _ in range(12)))

    portal.run(all_start())
    assert conn.execute("SELECT count(*) FROM fanline_shop.messages").fetchone() == (12,)
    assert conn.execute(
        "SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace"
    ).fetchone() == (0,)


def test_a_role_that_may_create_nothing_runs_on_the_sql_that_is_printed(project, postgres, postgres_url):
    database = postgres_url.rpartition("/")[2]
    postgres.sql(f"ALTER DATABASE {database} OWNER TO postgres")
    postgres.sql(f"ALTER DATABASE {database} SET default_transaction_isolation = serializable")
    project.env["FANLINE_URL"] = postgres_url
    project.write(
        "app.worker(app.topic('jobs', int), name='job', idempotent=True)(lambda n: note('done', n))"
    )
    assert "fanline schema APP --role" in project.error("status", "app.py")
    for _ in "12":
        postgres.sql(project.run("schema", "app.py", "--role", ROLE).stdout, database)
    project.publish("jobs", [1])
    project.run("run", "app.py", "--until-idle")
    assert project.notes("done") == ["1"]


def test_a_newer_format_is_refused(postgres_url, conn, on_backend):
    on_backend(postgres_url, nothing)
    conn.execute("UPDATE fanline_shop.format SET version = 99")
    conn.commit()
    with pytest.raises(StoreError, match="has format 99"):
        on_backend(postgres_url, nothing)


def test_format_1_opens_whole_from_another_servers_dump(postgres_url, conn, on_backend):
    conn.execute(Path(__file__).with_name("format-1.sql").read_text())
    conn.commit()

    async def test(backend):
        assert [(letter.reason, values([letter.delivery])) for letter in await dead(backend)] == [
            ("no\0", ["dead"])
        ]
        await take(backend, 1, lease=0.1)  # The first receive renews what was leased, for as long as it asks.
        taken = await take(backend, 6)
        bodies = [await payloads.unpack(each.envelope, backend.blobs) for each in taken]
        assert sorted(body[:8] for body in bodies) == sorted(
            [b'"leased"', b'"retried', b'"burst"', b'"delayed', b'"first"', b'"xxxxxxx']
        )
        await backend.broker.ack("q", taken)
        assert values(await take(backend, 1)) == ["second"]
        assert await backend.table.range("p") == [("counter", b"7"), ("é\0", b"value")]
        assert await backend.blobs.get("kept") == b"data"

    on_backend(postgres_url, test)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda url: url.replace(PASSWORD, PASSWORD + "x"), Unreachable),
        (lambda url: url + "x", Unreachable),
        (lambda url: url + "?nonsense=1", ConfigError),
        (lambda url: url.replace(PASSWORD, "a@" + PASSWORD), ConfigError),
        (lambda url: url.replace(PASSWORD, "a/" + PASSWORD), ConfigError),
        (lambda url: url.replace(PASSWORD, "%zz" + PASSWORD), ConfigError),
        (lambda url: url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}x", Unreachable),
    ],
)
def test_a_bad_url_is_refused_without_its_password(change, kind, postgres_url):
    with pytest.raises(kind, match="postgresql://app") as caught:
        App("shop", url=change(postgres_url)).topic("t", int).publish(1)
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize(
    "form", ["postgres://{}", "postgresql+psycopg://{}", "postgresql+asyncpg://{}", " postgresql://{}\n"]
)
def test_a_url_as_other_tools_write_it_names_the_same_store(form, postgres_url, conn):
    with closing(App("shop", url=form.format(postgres_url.partition("://")[2]))) as app:
        app.worker(jobs := app.topic("jobs", int), name="job")(print)
        jobs.publish(1, connection=conn)
    assert conn.execute("SELECT count(*) FROM fanline_shop.messages").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "url",
    [
        f"host=db user=app password={PASSWORD} dbname=shop",
        "host=db user=app",
        "dbname = shop",
        f"Server=db;Database=shop;Password={PASSWORD}",
        f"postgresql:/app:{PASSWORD}@db/shop",
        f"postgresql//app:{PASSWORD}@db/shop",
        "postgres:shop",
        f"app:{PASSWORD}@db/shop",
    ],
)
def test_the_address_of_a_database_is_not_taken_for_a_new_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="write postgresql://USER") as caught:
        App("shop", url=url).topic("t", int, may_drop=True).publish(1)
    assert PASSWORD not in str(caught.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["postgres", "host=a/queues", "me@work/12:30", "made:before@noon"])
def test_an_odd_name_is_still_a_folder(name, tmp_path):
    (tmp_path / "made:before@noon").mkdir()
    assert backends.absolute(str(tmp_path / name)) == str(tmp_path / name)


def test_one_servers_refusal_is_no_reason_to_give_up_while_another_is_down(postgres_url, on_backend):
    with socket.socket() as down:
        down.bind((HOST, 0))
        both = postgres_url.replace("@", f"@{HOST}:{down.getsockname()[1]},")
        with pytest.raises(Unavailable, match="does not exist"):
            on_backend(both + "x", nothing)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_databases_encoding_changes_nothing(encoding, postgres):
    postgres.sql(f'CREATE DATABASE "{encoding}" OWNER {ROLE} ENCODING {encoding} TEMPLATE template0')
    with closing(App("shop", url=postgres.url(encoding))) as app, psycopg.connect(app.client.url) as c:
        jobs, seen = app.topic("jobs", str, order_by=str), []
        app.worker(jobs, name="job")(lambda text: seen.append(text))
        with app.burst("日本"):
            jobs.publish("😀", connection=c)
        c.commit()
        app.run_until_idle()
        assert seen == ["😀"] and [(each.burst, each.done) for each in Admin(app).reports()] == [("日本", 1)]


def test_the_dashboard_runs_on_it_and_no_page_or_process_shows_the_password(project, postgres_url):
    project.env["FANLINE_URL"] = postgres_url
    project.write("""
        @app.worker(app.topic("jobs", int), deadline="90% in 2m")
        def job(number):
            if number:
                raise Reject("no")
    """)
    project.publish("jobs", [0, 1], "--burst", "nightly")
    supervisor, dashboard = project.start("run", "app.py"), Dashboard.of(project)
    [letter] = until(lambda: dashboard.read("/api/dead?worker=job")["items"])
    assert dashboard.post("/api/redrive", {"worker": "job", "ids": [letter["id"]]}).body == {"count": 1}
    assert until(lambda: dashboard.read("/api/bursts")["bursts"])
    assert dashboard.read("/api/app")["url"] == postgres_url.replace(PASSWORD, "***")
    children = psutil.Process(supervisor.pid).children(recursive=True)
    arguments = [child.as_dict(["cmdline"]) for child in children if child.is_running()]
    assert children and PASSWORD not in str(arguments) + "".join(project.notes("log"))
    assert PASSWORD not in project.error("deploy", "app.py")


@pytest.mark.parametrize("error", [-3 * 3600, 3 * 3600])
@pytest.mark.parametrize("first", ["publish", "apublish", "burst"])
def test_time_is_the_servers_however_wrong_the_machines_clock(error, first, shop, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + error)
    monkeypatch.setattr(clock, "now", time.time)
    jobs, seen, began = shop.topic("jobs", str), {}, true_time()
    shop.worker(jobs, name="job")(lambda name: seen.update({name: true_time()}))
    if first == "burst":
        with shop.burst("sale") as burst:
            assert began <= burst.started + 0.01 < began + 60
    if first == "apublish":
        asyncio.run(jobs.apublish("delay", delay=0.3, expires="1m"))
    else:
        jobs.publish("delay", delay=0.3, expires="1m")
    jobs.publish("at", at=began + 0.3)
    until(lambda: Admin(shop).status()[0].waiting == 2)
    shop.run_until_idle()
    assert seen.keys() == {"delay", "at"} and min(seen.values()) >= began + 0.29


def test_a_pooler_over_stricter_isolation_is_refused_with_the_fix(postgres, pgbouncer_url, on_backend):
    postgres.sql(
        f"ALTER DATABASE {pgbouncer_url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )
    with pytest.raises(Unreachable, match="ALTER ROLE"):
        on_backend(pgbouncer_url, nothing)


def test_a_crowd_of_first_async_calls_shares_one_connection_and_keeps_its_order(shop, monkeypatch):
    steps, seen = shop.topic("steps", int, order_by=lambda step: "one"), []
    shop.worker(steps, name="step")(seen.append)
    monkeypatch.setattr(pools.BlockingLink, "open", connect := Mock(wraps=pools.BlockingLink.open))

    async def main():
        await asyncio.gather(*map(steps.apublish, range(40)))

    asyncio.run(main())
    assert connect.call_count == 1
    shop.run_until_idle()
    assert seen == list(range(40))
