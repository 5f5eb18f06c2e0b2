import textwrap

import pytest

from tests.support.postgres import HOST, PASSWORD, ROLE, database_on

FILES = {
    "manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        os.environ["DJANGO_SETTINGS_MODULE"] = "config"
        execute_from_command_line(sys.argv)
    """,
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = config\npythonpath = .",
    "app.py": """
        from fanline.contrib.django import DjangoApp
        app = DjangoApp("demo", settings="config")
        texts = app.topic("texts", str)
    """,
    "notes/models.py": """
        from django.db import models
        from app import texts  # The app is imported in the middle of django.setup().
        class Note(models.Model):
            text = models.TextField()
    """,
    "notes/__init__.py": "",
    "notes/workers.py": """
        from app import app, texts
        from notes.models import Note
        @app.worker(texts)
        def save(text):
            Note.objects.create(text=text)
        app.wait(app.table("t").range("p"))  # The store is used while the app is still loading.
    """,
}


class Site:
    """A Django project with one installed app, `notes`."""

    def __init__(self, project, database):
        self.project = project
        (project.folder / "notes").mkdir()
        for name, source in FILES.items():
            self.add(name, source)
        self.add(
            "config.py",
            f"SECRET_KEY = 'x'\nINSTALLED_APPS = ['notes']\nDATABASES = {{'default': {database}}}",
        )

    def add(self, name, source):
        with (self.project.folder / name).open("a") as file:
            file.write(textwrap.dedent(source) + "\n")

    def migrate(self):
        self.script("", migrate=True)

    def script(self, source, migrate=False):
        start = "from app import *\napp.load()\nfrom notes.models import Note\n"
        if migrate:
            start += "from django.core.management import call_command\n"
            start += "call_command('migrate', run_syncdb=True, verbosity=0)\n"
        return self.project.python("-c", start + textwrap.dedent(source)).stdout.split()


def on_postgres(server, name):
    login = {"USER": ROLE, "PASSWORD": PASSWORD, "HOST": HOST, "PORT": server.port}
    return {"ENGINE": "django.db.backends.postgresql", "NAME": name, "TEST": {"NAME": f"of_{name}"}, **login}


@pytest.fixture
def postgres_site(project, postgres):
    with database_on(postgres) as name:
        postgres.sql(f"ALTER ROLE {ROLE} CREATEDB")
        site = Site(project, on_postgres(postgres, name))
        site.database = name
        yield site
        postgres.sql(f"ALTER ROLE {ROLE} NOCREATEDB")


@pytest.fixture
def sqlite_site(project):
    return Site(project, {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"})
