API = """
    import django, importlib
    api = importlib.import_module("django.tasks" if django.VERSION >= (6,) else "django_tasks")
"""


def test_tasks_run_in_workers_and_their_results_are_read_elsewhere(postgres_site, project):
    site = postgres_site
    options = {"app": "app.app", "attempts": 2, "backoff": 0}
    backend = {
        "BACKEND": "fanline.contrib.django.tasks.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": options,
    }
    site.add("config.py", f"TASKS = {{'default': {backend}}}")
    site.add("notes/tasks.py", API)
    site.add(
        "notes/tasks.py",
        """
        from notes.models import Note
        @api.task(queue_name="mail", priority=5)
        async def measure(text):
            await Note.objects.acreate(text="ran")
            return {"length": len(text)}
        @api.task(takes_context=True)
        def fail(context):
            raise KeyError(context.attempt)
        """,
    )
    site.migrate()
    ids = site.script("""
        from django.db import transaction
        from notes.tasks import *
        with transaction.atomic():
            measure.enqueue("undone")
            transaction.set_rollback(True)
        result = measure.enqueue(text="x" * 700_000)
        result.refresh()
        assert result.status == "READY"
        print(result.id, fail.enqueue().id)
    """)
    project.run("work", "app.py", "tasks-default", "tasks-mail", "--until-idle")
    said = site.script(f"""
        import pytest
        from datetime import timedelta
        from django.utils import timezone
        from fanline.testing import Pipeline
        from notes.tasks import *
        done, failed = measure.get_result("{ids[0]}"), fail.get_result("{ids[1]}")
        assert (done.return_value, done.task.priority, done.attempts) == ({{"length": 700_000}}, 5, 1)
        assert len(done.kwargs["text"]) == 700_000 and done.enqueued_at <= done.started_at <= done.finished_at
        assert [error.exception_class for error in failed.errors] == [KeyError] * 2
        assert failed.errors[1].traceback.endswith("KeyError: 2\\n")
        with pytest.raises(api.exceptions.TaskResultDoesNotExist):
            fail.get_result("unknown")
        print(done.status, failed.status, Note.objects.count())
        with Pipeline(app) as run:
            later = measure.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("")
            for time in ("59m", "2m"):
                run.advance(time)
                print(measure.get_result(later.id).status)
    """)
    assert said == ["SUCCESSFUL", "FAILED", "1", "READY", "SUCCESSFUL"]


def test_a_task_that_overruns_its_timeout_is_stopped_and_said_to_have_failed(sqlite_site):
    options = {"app": "app.app", "timeout": 0.3}
    backend = {"BACKEND": "fanline.contrib.django.tasks.Backend", "OPTIONS": options}
    sqlite_site.add("config.py", f"TASKS = {{'default': {backend}}}")
    sqlite_site.add("notes/tasks.py", API)
    sqlite_site.add(
        "notes/tasks.py",
        """
        import asyncio, time
        @api.task
        def spin():
            while True:
                time.sleep(0.01)
        @api.task
        async def hang():
            await asyncio.Event().wait()
        """,
    )
    said = sqlite_site.script("""
        from notes.tasks import *
        signals = importlib.import_module(f"{api.__name__}.signals")
        signals.task_finished.connect(lambda task_result, **_: print(task_result.status), weak=False)
        ids = [spin.enqueue().id, hang.enqueue().id]
        app.run_until_idle()
        for id in ids:
            print(*(error.exception_class.__name__ for error in api.default_task_backend.get_result(id).errors))
    """)
    assert said == ["FAILED"] * 2 + ["TimeoutError"] * 2


def test_a_task_that_ended_with_no_record_of_it_is_forgotten_and_not_ready_again(sqlite_site):
    backend = {"BACKEND": "fanline.contrib.django.tasks.Backend", "OPTIONS": {"app": "app.app"}}
    sqlite_site.add("config.py", f"TASKS = {{'default': {backend}}}")
    sqlite_site.add("notes/tasks.py", API)
    sqlite_site.add("notes/tasks.py", "import fanline\n@api.task\ndef stop():\n    raise fanline.Cancelled")
    said = sqlite_site.script("""
        from fanline.testing import Pipeline
        from notes.tasks import *
        with Pipeline(app) as run:
            id = stop.enqueue().id
            for time in ("1d", "7d"):
                run.advance(time)
                try:
                    print(stop.get_result(id).status)
                except api.exceptions.TaskResultDoesNotExist:
                    print("forgotten")
    """)
    assert said == ["FAILED", "forgotten"]


def test_a_task_as_it_was_stored_is_still_read(sqlite_site):
    backend = {"BACKEND": "fanline.contrib.django.tasks.Backend", "OPTIONS": {"app": "app.app"}}
    sqlite_site.add("config.py", f"TASKS = {{'default': {backend}}}")
    sqlite_site.add("notes/tasks.py", API)
    sqlite_site.add("notes/tasks.py", "@api.task\ndef add(a, b): ...")
    said = sqlite_site.script("""
        from fanline import Row
        from fanline.backends.envelope import derived_id
        from notes.tasks import add
        stored = {
            "call000000000000": b'{"task":"notes.tasks.add","args":[1],"kwargs":{"b":2},"queue":"default",'
            b'"priority":0,"enqueued":1800000000.0,"run_after":null}',
            "history": b'{"type":1,"started":null,"workers":["host:7"],"errors":[["builtins.KeyError","k"]],'
            b'"last_failed":1}',
        }
        app.wait(app.table("django-tasks").put([Row(derived_id("default", "t1"), *row) for row in stored.items()]))
        task = add.get_result("t1")
        print(*task.args, *task.kwargs, task.enqueued_at.year, *task.worker_ids, task.errors[0].exception_class_path)
    """)
    assert said == ["1", "b", "2027", "host:7", "builtins.KeyError"]
