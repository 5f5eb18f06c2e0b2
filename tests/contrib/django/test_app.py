import sqlite3
from contextlib import closing

import pytest
from django.template import Context, Engine
from psycopg.conninfo import conninfo_to_dict

from fanline.admin import Admin
from fanline.contrib.django._location import database_url
from tests.support.commands import until

TRANSACTIONS = """
    from contextlib import suppress
    from asgiref.sync import async_to_sync
    from django.db import transaction

    def publish(text):
        texts.publish(text)
        texts.publish_many([text])
        async_to_sync(texts.apublish)(text)
        async_to_sync(texts.apublish_many)([text])

    with suppress(KeyError), transaction.atomic():
        publish("undone")
        raise KeyError
    with transaction.atomic():
        with suppress(KeyError), transaction.atomic():
            publish("savepoint")
            raise KeyError
        with transaction.atomic():
            publish("kept")
    publish("bare")
"""
READ = "print(*Note.objects.order_by('text').values_list('text', flat=True))"


@pytest.mark.parametrize(("kind", "folder"), [("sqlite", ""), ("postgres", ""), ("postgres", "elsewhere")])
def test_what_is_published_in_a_block_commits_or_rolls_back_with_it(request, project, kind, folder):
    site = request.getfixturevalue(f"{kind}_site")
    project.env["FANLINE_URL"] = folder
    assert (
        site.script(TRANSACTIONS + f"    app.run_until_idle(); {READ}", migrate=True)
        == ["bare"] * 4 + ["kept"] * 4
    )
    assert (project.folder / ".fanline").exists() == (kind == "sqlite")


def test_on_postgresql_a_message_survives_a_crash_just_after_the_commit(postgres_site):
    postgres_site.script("""
        import os
        from django.db import transaction
        with transaction.atomic():
            transaction.on_commit(lambda: os._exit(0))
            texts.publish("kept")
    """)
    assert postgres_site.script(f"app.run_until_idle(); {READ}", migrate=True) == ["kept"]


KILLED_AT_THE_COMMIT = """
    import os
    from django.db import connection, transaction
    commit = connection.commit
    with transaction.atomic():
        texts.publish_many(["a", "b"])
        connection.commit = lambda: (commit(), os._exit(0))
"""
HURRIED = "import fanline.contrib.django._outbox as outbox; outbox.GRACE = 0.2; outbox.SWEEP_EVERY = 0.1"


def notes_and_outbox(project):
    with closing(sqlite3.connect(project.folder / "db")) as database:
        waiting = database.execute("SELECT count(*) FROM fanline_outbox").fetchone()[0]
        return [text for [text] in database.execute("SELECT text FROM notes_note ORDER BY text")], waiting


@pytest.mark.parametrize("command", ["run app.py", "work app.py save"])
def test_a_message_in_another_store_survives_a_crash_just_after_the_commit(sqlite_site, project, command):
    sqlite_site.add("app.py", HURRIED)
    sqlite_site.script(KILLED_AT_THE_COMMIT, migrate=True)
    assert notes_and_outbox(project) == ([], 1)
    project.start(*command.split())
    until(lambda: notes_and_outbox(project) == (["a", "b"], 0))


def test_a_store_that_fails_after_the_commit_fails_no_request_and_the_site_catches_up_in_order(sqlite_site):
    sqlite_site.add(
        "notes/workers.py",
        """
        steps = app.topic("steps", str, order_by=lambda step: "one")
        app.worker(steps, name="step")(print)
        """,
    )
    source = """
        import sqlite3, time
        from django.db import transaction
        from fanline.backends.sqlite import database
        from fanline.contrib.django import _outbox
        database.PATIENCE, _outbox.REST = 0, 0.1
        publish = transaction.atomic(app.topics["steps"].publish)
        publish("1")
        lock = sqlite3.connect(".fanline/demo.db")
        lock.execute("BEGIN IMMEDIATE")
        publish("2"), publish("3")
        lock.rollback()
        time.sleep(_outbox.REST)
        publish("4")
        app.run_until_idle()
    """
    assert sqlite_site.script(source, migrate=True) == ["1", "2", "3", "4"]


def test_a_sweep_sends_a_commit_by_hand_and_the_first_format_but_never_to_a_scratch_store(sqlite_site):
    source = f"""
        from django.db import transaction
        from fanline.contrib.django import _outbox, _outbox_table
        from fanline.testing import Pipeline
        Entry = _outbox_table.model()
        _outbox.GRACE = _outbox.SWEEP_EVERY = 0
        transaction.set_autocommit(False)
        texts.publish("manual")
        transaction.commit()
        transaction.set_autocommit(True)
        content = bytes.fromhex("93019194a26964a57465787473cb41dad27480000000c4082273746f72656422c3")
        Entry.objects.create(app="demo", due=0, content=content)
        Entry.objects.create(app="another", due=0, content=content)
        with Pipeline(app):
            transaction.atomic(texts.publish)("scratch")
        transaction.atomic(texts.publish)("next")
        app.run_until_idle(); {READ}
        print(*Entry.objects.values_list("app", flat=True))
    """
    assert sqlite_site.script(source, migrate=True) == ["manual", "next", "stored", "another"]


def test_with_postgresql_and_another_store_the_outbox_outlasts_the_rollback_that_made_it(
    postgres_site, project
):
    project.env["FANLINE_URL"] = "elsewhere"
    source = f"""
        from django.db import connection, transaction
        from fanline.contrib.django import _outbox_table
        with transaction.atomic():
            Note.objects.create(text="undone")
            texts.publish("withdrawn")
            transaction.set_rollback(True)
        print(_outbox_table.exists("default"))
        transaction.atomic(texts.publish)("kept")
        app.run_until_idle(); {READ}
        connection.cursor().execute("DROP TABLE fanline_outbox; ALTER SCHEMA public RENAME TO closed")
        try:
            transaction.atomic(texts.publish)("refused")
        except Exception as error:
            print(type(error).__name__, "owner run CREATE TABLE" in str(error))
    """
    assert postgres_site.script(source, migrate=True) == ["True", "kept", "ConfigError", "True"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_dropped_connection_and_an_outage_use_no_attempt(postgres_site, postgres, project, app, is_async):
    site, login = postgres_site, f"ALTER DATABASE {postgres_site.database} ALLOW_CONNECTIONS"
    site.add("config.py", "DATABASES['default']['CONN_MAX_AGE'] = None")
    site.add(
        "notes/workers.py",
        f"""
        app.on_startup()(lambda: Note.objects.create(text="startup"))
        @app.worker(app.topic("once", str), attempts=1, concurrency=1)
        {"async " * is_async}def once(text):
            {"await Note.objects.acreate" if is_async else "Note.objects.create"}(text=text)
        """,
    )
    project.env["FANLINE_URL"] = ".fanline"
    once = app.topic("once", str)
    site.migrate()
    project.start("work", "app.py", "once")

    def saved(text):
        return postgres.sql(f"SELECT 1 FROM notes_note WHERE text = '{text}'", site.database)

    def drop():
        where = f"datname = '{site.database}'"
        postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {where}")

    until(lambda: saved("startup"))
    for text in ("first", "dropped"):
        once.publish(text)
        until(lambda text=text: saved(text))
        drop()
    postgres.sql(f"{login} false")
    once.publish("outage")
    until(lambda: any("met an outage" in line for line in project.notes("log")))
    postgres.sql(f"{login} true")
    until(lambda: saved("outage"))
    assert not Admin(app).dead_letters()


TESTS = """
    from contextlib import suppress
    from django.db import connection, transaction
    from django.test import TestCase, TransactionTestCase
    from app import app, texts
    from fanline.testing import Pipeline
    from notes.models import Note

    class Cases:
        def test_with_the_fixture(self):
            Note.objects.create(text="row")
            with Pipeline(app) as run:
                with transaction.atomic():
                    app.topics["counts"].publish("a", connection=connection)
                with suppress(KeyError), transaction.atomic():
                    texts.publish("undone")
                    texts.publish("undone", connection=connection)
                    raise KeyError
                assert [dead.reason for dead in run.run().dead()] == ["1"]
            assert sorted(Note.objects.values_list("text", flat=True)) == ["1", "dead", "row"]

        def test_without(self):
            texts.publish("stray")
            app.wait(app.table("t").range("p"))

    class TestInBlock(Cases, TestCase): ...
    class TestCommitting(Cases, TransactionTestCase): ...
"""


@pytest.mark.parametrize(("kind", "runner"), [("postgres", "-m pytest -q"), ("sqlite", "manage.py test")])
def test_tests_see_their_own_rows_and_leave_nothing_behind(request, project, postgres, kind, runner):
    site = request.getfixturevalue(f"{kind}_site")
    site.add("test_it.py", TESTS)
    site.add(
        "notes/workers.py",
        """
        from asgiref.sync import sync_to_async
        from django.db import transaction
        from fanline import Reject
        app.on_dead(lambda letter: Note.objects.create(text="dead"))
        @app.worker(app.topic("counts"))
        async def count(_):
            rows = str(await Note.objects.acount())
            await sync_to_async(transaction.atomic(texts.publish))(rows)
            raise Reject(rows)
        """,
    )
    done = project.python(*runner.split())
    assert "4 passed in" in done.stdout or "Ran 4 tests" in done.stderr
    assert not (project.folder / ".fanline").exists()
    if name := getattr(site, "database", None):
        assert not postgres.sql("SELECT 1 FROM pg_tables WHERE schemaname LIKE 'fanline%'", name)
        assert not postgres.sql(f"SELECT 1 FROM pg_database WHERE datname = 'of_{name}'")


def test_a_plain_app_runs_on_the_thread_of_a_test_that_has_a_database(sqlite_site, project):
    project.write(
        """
        import pytest
        from django.db import connection, transaction
        from notes.models import Note
        jobs, out = app.topic("jobs"), app.topic("out")

        @app.worker(jobs, to=out)
        @transaction.atomic
        def count(_):
            current().ack(connection, returning=Note.objects.count())

        @pytest.mark.django_db
        def test_it(pipeline):
            run = pipeline(app)
            jobs.publish(Note.objects.create().text, connection=connection)
            with transaction.atomic():
                jobs.publish("undone", connection=connection)
                transaction.set_rollback(True)
            assert run.run().received(out) == [1]
        """,
        "test_it.py",
    )
    assert "1 passed" in project.python("-m", "pytest", "-q").stdout


def test_awkward_database_settings_reach_libpq_as_they_are():
    options = {"sslmode": "require", "pool": True, "assume_role": "the owner"}
    given = {"NAME": "a/b", "USER": "m@e", "PASSWORD": "p@:/?% ", "HOST": "/run/pg", "OPTIONS": options}
    assert conninfo_to_dict(database_url(given)) == {
        "dbname": "a/b",
        "user": "m@e",
        "password": "p@:/?% ",
        "host": "/run/pg",
        "sslmode": "require",
        "options": r"-c role=the\ owner",
    }


def test_neither_a_callback_that_raises_nor_mail_kept_in_memory_loses_a_message(sqlite_site, project):
    sqlite_site.add("config.py", "EMAIL_BACKEND = 'django.core.mail.backends.locmem.EmailBackend'")
    source = """
        from django.core.mail import send_mail
        from django.db import transaction
        send_mail("subject", "body", "a@example.com", ["b@example.com"])
        for first in (lambda: transaction.on_commit(lambda: 1 / 0), lambda: app.topic("unread").publish(1)):
            try:
                with transaction.atomic():
                    first()
                    texts.publish("a"), texts.publish("b")
            except ZeroDivisionError:
                texts.publish("raised")
        app.run_until_idle()
    """
    sqlite_site.script(source, migrate=True)
    # The one in the outbox waits for a subscriber.
    assert notes_and_outbox(project) == (["a", "a", "b", "b", "raised"], 1)


def test_a_call_that_leaves_a_block_open_fails_alone(sqlite_site):
    sqlite_site.add(
        "notes/workers.py",
        """
        from django.db import transaction
        @app.worker(app.topic("once", str), attempts=1)
        def once(text):
            if text == "open":
                transaction.atomic().__enter__()
            Note.objects.create(text=text)
        """,
    )
    source = f"""
        from fanline.admin import Admin
        app.topics["once"].publish_many(["open", "next"])
        app.run_until_idle(); {READ}
        print(*("left open" in dead.reason for dead in Admin(app).dead_letters()))
    """
    assert sqlite_site.script(source, migrate=True) == ["next", "True"]


def test_what_a_template_renders_can_be_published(app, pipeline):
    mails = app.topic("mails", dict[str, str], may_drop=True)
    body = Engine().from_string("<b>{{ name }}</b>").render(Context({"name": "A&B"}))
    run = pipeline(app)
    mails.publish({"body": body})
    assert run.received(mails) == [{"body": "<b>A&amp;B</b>"}]


def test_a_sweep_asks_no_router_and_commits_though_the_settings_turn_autocommit_off(sqlite_site, project):
    sqlite_site.add("app.py", HURRIED)
    sqlite_site.script(KILLED_AT_THE_COMMIT, migrate=True)
    sqlite_site.add(
        "config.py",
        """
        DATABASES["default"]["AUTOCOMMIT"] = False
        DATABASES["replica"] = {**DATABASES["default"], "NAME": "behind"}
        class Router:
            def db_for_read(self, model, **hints):
                return "replica"
        DATABASE_ROUTERS = [Router()]
        """,
    )
    sqlite_site.add(
        "notes/workers.py", "app.worker(texts, name='show')(lambda text: open(text, 'w').close())"
    )
    project.start("work", "app.py", "show")
    until(lambda: (project.folder / "b").exists() and notes_and_outbox(project) == ([], 0))


def test_the_outbox_is_made_by_many_at_once_and_with_autocommit_turned_off(postgres_site, project):
    project.env["FANLINE_URL"] = "elsewhere"
    postgres_site.add("config.py", "DATABASES['default']['AUTOCOMMIT'] = False")
    source = """
        from concurrent.futures import ThreadPoolExecutor
        from threading import Barrier
        from django.db import connection
        def publish(text):
            connection.ensure_connection()
            together.wait(60)
            texts.publish(text)
            connection.commit()
        together, cursor, total = Barrier(8), connection.cursor(), 0
        with ThreadPoolExecutor(8) as threads:
            for _ in range(12):
                list(threads.map(publish, "abcdefgh"))
                total += cursor.execute("SELECT count(*) FROM fanline_outbox").fetchone()[0]
                cursor.execute("DROP TABLE fanline_outbox")
                connection.commit()
        print(total)
    """
    assert postgres_site.script(source) == ["96"]
