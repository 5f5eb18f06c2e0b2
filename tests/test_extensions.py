"""The example of docs/how-to/extending.md, as a package that is installed, and the mistakes that an app can make."""

import os
import re
import tomllib
from pathlib import Path

import pytest
from playwright.sync_api import expect

from fanline import ConfigError
from tests.support.dashboard import Dashboard

ROOT = Path(__file__).parents[1]


def example(language):
    pages = "".join((ROOT / f"docs/how-to/{name}.md").read_text() for name in ("extending", "dashboard-page"))
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", pages, re.DOTALL))


def install(project, commands):
    (metadata := project.folder / "mailer-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mailer\nVersion: 1\n")
    lines = "".join(f"{name} = {target}\n" for name, target in commands.items())
    (metadata / "entry_points.txt").write_text(f"[fanline.commands]\n{lines}")
    project.env["PYTHONPATH"] = os.pathsep.join([str(project.folder), project.env.get("PYTHONPATH", "")])


@pytest.fixture
def mailer(project):
    (project.folder / "mailer.py").write_text(example("python"))
    (project.folder / "mailer.js").write_text(example("js"))
    (project.folder / "fanline.toml").write_text("[mailer]\nbatch = 50\n[web.mailer]\nrate = 1\n")
    install(project, tomllib.loads(example("toml"))["project"]["entry-points"]["fanline.commands"])
    return project


class Api(Dashboard):
    def _ports(self):
        return re.findall(r"Serving api at http://127\.0\.0\.1:(\d+)", "\n".join(self.project.notes("log")))


@pytest.mark.timeout(280)  # It may have to install Chromium.
def test_an_apps_own_command_figures_and_page_work_together(mailer, page):
    mailer.run("mailer", "send", "monday", "250")
    mailer.run("work", "mailer.py", "deliver", "--until-idle")
    dashboard = Dashboard.of(mailer, "mailer.py")
    dashboard.open(page, "#/bursts")
    for cell in ("250", "met"):
        expect(page.get_by_role("cell", name=cell, exact=True)).to_be_visible()
    expect(page.get_by_role("columnheader", name="Readers")).to_be_visible()
    page.get_by_role("link", name="Editions").click()
    page.get_by_role("button", name="Send a proof").click()
    expect(page.get_by_role("listitem")).to_have_text(["monday", "proof"])


def test_a_pages_routes_are_behind_the_key_and_obey_read_only(mailer):
    mailer.env["FANLINE_UI_KEY"] = key = "k" * 16
    dashboard = Dashboard.of(mailer, "mailer.py", "--read-only", key=key)
    assert dashboard.get("/api/mailer/names", key=None).status == 401
    assert dashboard.post("/api/mailer/post", {"name": "a", "readers": 1}).status == 403
    assert dashboard.read("/api/mailer/names") == []


def test_an_apps_service_is_served_to_its_own_host_names_only(mailer):
    api = Api(mailer, "serve", "mailer.py", "--port", "0")
    edition, json = {"name": "tuesday", "readers": 120}, {"Content-Type": "application/json"}
    assert api.post("/editions", edition, headers=json | {"Host": "elsewhere.example"}).status == 403
    assert api.post("/editions", edition, headers=json).status == 202
    assert Dashboard.of(mailer, "mailer.py").read("/api/mailer/names") == ["tuesday"]
    assert 'did you mean "api"' in mailer.error("serve", "mailer.py", "apis", code=2)


def test_a_broken_package_harms_only_its_own_command(project):
    install(
        project,
        {"hello": "this_one:hello", "broken": "no_such_module:commands", "status": "no_such_module:status"},
    )
    (project.folder / "this_one.py").write_text("def hello(name): print(name)")
    assert project.run("hello", "you").stdout == "you\n"
    said = project.run("--help").stdout
    assert "Cannot be loaded" in said and "Send breaking news" in said and "Show queues" in said
    assert "cannot load no_such_module:commands" in project.error("broken")
    assert 'did you mean "push"' in project.run("psuh", code=2).stderr


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ('app.extensions.page("a", "A", "lost.js")', "cannot read"),
        ('async def f(x): ...\napp.extensions.page("a", "A", "app.py").get()(f)', "one typed argument"),
    ],
)
def test_a_page_that_cannot_work_stops_the_dashboard_with_the_reason(project, source, said):
    project.write(source)
    assert said in project.error("ui", "app.py", "--port", "0")


@pytest.mark.parametrize("name", ["taken", "bursts", "items", "a/b", ""])
def test_a_page_needs_a_name_of_its_own(app, name):
    app.extensions.page("taken", "Taken", "a.js")
    with pytest.raises(ConfigError, match=f'page "{name}"'):
        app.extensions.page(name, "Title", "b.js")


def test_push_and_the_framework_meet_only_through_what_is_public():
    for path in (ROOT / "src/fanline").rglob("*.py"):
        is_push = path.is_relative_to(ROOT / "src/fanline/push")
        barred = (
            r"fanline\.(backends|(\w+\.)*_[a-z])" if is_push else r"fanline\.push|fanline import .*\bpush\b"
        )
        assert not re.search(barred, path.read_text()), path


def test_a_get_routes_argument_may_be_a_scalar_a_list_or_a_struct(project):
    project.write("""
        from dataclasses import dataclass

        @dataclass
        class Span:
            days: list[int]

        Path("a.js").touch()
        page = app.extensions.page("a", "A", "a.js")

        @page.get()
        async def greet(name: str): return name

        @page.get()
        async def twice(number: int | None = 4): return 2 * number

        @page.get()
        async def total(number: list[int]): return sum(number)

        @page.get()
        async def longest(span: Span): return max(span.days)
    """)
    dashboard = Dashboard.of(project)
    asked = (
        "greet?name=007",
        "twice?number=21",
        "twice",
        "total?number=1&number=2",
        "longest?days=3&days=10",
    )
    assert [dashboard.read(f"/api/a/{path}") for path in asked] == ["007", 42, 8, 3, 10]
    assert dashboard.get("/api/a/greet").body == {"error": "name is needed"}
    assert dashboard.get("/api/a/twice?number=x").body == {"error": "number should be a whole number"}
