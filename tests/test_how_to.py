"""The examples of docs/how-to and docs/concepts, run as their pages say."""

import json
import re
import textwrap
from pathlib import Path

import django
import pytest

PAGES = Path(__file__).parents[1] / "docs/how-to"


def examples(page, language="python"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (PAGES / page).read_text())


@pytest.mark.parametrize(
    "page",
    [
        *(f"../concepts/{name}.md" for name in ("topics", "workers", "timeouts", "bursts", "joins")),
        *(
            f"{name}.md"
            for name in ("filter", "batch", "ordering", "priority", "limits", "middleware", "tables")
        ),
    ],
)
def test_a_pages_examples_print_what_it_shows(project, page):
    assert project.python("-c", "\n".join(examples(page))).stdout == "".join(examples(page, "text"))


def test_the_tests_that_pages_show_pass(project):
    for name in ("testing", "jobs", "schedules", "celery"):
        (project.folder / f"test_{name}.py").write_text("\n".join(examples(f"{name}.md")))
    assert "5 passed" in project.python("-m", "pytest", "-q").stdout


def test_the_django_project_passes_its_own_tests(project):
    files = {
        "pytest.ini": examples("django.md", "ini")[0],
        "mysite/settings.py": "SECRET_KEY = 'x'\nINSTALLED_APPS = ['notes']\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db'}}\n",
        "notes/__init__.py": "",
        "notes/models.py": "from django.db import models\nclass Note(models.Model): text = models.TextField()",
    }
    for source in examples("django.md"):
        name = source.split()[1]
        source = (
            source if django.VERSION >= (6,) else source.replace("django.tasks import", "django_tasks import")
        )
        files[name] = files.get(name, "") + source
    for name, source in files.items():
        (project.folder / name).parent.mkdir(exist_ok=True)
        (project.folder / name).write_text(source)
    assert "2 passed" in project.python("-m", "pytest", "-q").stdout


def test_the_fastapi_site_charges_an_order_once_and_a_refused_one_never(project, postgres_url):
    (project.folder / "api.py").write_text("\n".join(examples("fastapi.md")))
    project.env["FANLINE_URL"] = postgres_url
    script = """
        import asyncio, aiohttp, socket, uvicorn
        from sqlalchemy import select
        from api import *
        from fanline.testing import Pipeline

        async def use(work, port):
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
                assert (await client.post("/orders?pence=200000")).status == 402
                job = await (await client.post("/orders?pence=500")).json()
                await engine.dispose()  # The workers have another loop.
                await asyncio.to_thread(work)
                print((await (await client.get(f"/jobs/{job}")).json())["result"])

        async def main():
            async with engine.begin() as connection:
                await connection.run_sync(Base.metadata.create_all)
            listener = socket.create_server(("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(api, access_log=False))
            serving = asyncio.create_task(server.serve([listener]))
            await use(app.run_until_idle, listener.getsockname()[1])
            with Pipeline(app) as run:
                await use(run.run, listener.getsockname()[1])
                print(len(run.received(placed)))
            async with Session() as session:
                print(*await session.scalars(select(Order.charges)))
            server.should_exit = True
            await serving

        asyncio.run(main())
    """
    said = project.python("-c", textwrap.dedent(script)).stdout
    assert said.splitlines() == ["paid 500", "paid 500", "1", "1 1"]


def test_sentry_is_sent_each_failed_attempt_and_the_dead_letter(project):
    transport = """
        import functools, json

        class ToFile(sentry_sdk.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    with open("events", "a") as file:
                        print(json.dumps(event), file=file)

        sentry_sdk.init = functools.partial(sentry_sdk.init, transport=ToFile, auto_enabling_integrations=False)
    """
    (project.folder / "app.py").write_text("\n".join([*examples("sentry.md"), textwrap.dedent(transport)]))
    project.env["SENTRY_DSN"] = "http://key@127.0.0.1:1/1"
    project.publish("shares", [0])
    project.run("run", "app.py", "--until-idle")
    *errors, dead = map(json.loads, project.notes("events"))
    assert [
        (
            each["exception"]["values"][0]["type"],
            each["tags"]["topic"],
            each["contexts"]["message"]["attempt"],
        )
        for each in errors
    ] == [("ZeroDivisionError", "shares", 1), ("ZeroDivisionError", "shares", 2)]
    assert dead["message"].startswith("divide gave up: ZeroDivisionError")
