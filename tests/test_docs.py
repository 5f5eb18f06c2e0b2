import re
import socket
import typing
from pathlib import Path

import msgspec
import pytest

from fanline.app import TopicOptions
from fanline.backends.aws.settings import AwsSettings
from fanline.cli.commands import add_installed, fanline
from fanline.push.api.settings import ApiSettings
from fanline.push.settings import PushSettings
from fanline.settings import Settings
from fanline.topic import Timing
from fanline.web.settings import ServerSettings
from fanline.worker import JoinOptions, WorkerOptions
from tests.support.emulators import aws_environment

ROOT = Path(__file__).parents[1]
OPERATIONS = (ROOT / "docs/operations/running.md").read_text()


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/concepts/workers.md",
        "docs/operations/running.md",
        "docs/how-to/schedules.md",
        "docs/how-to/jobs.md",
        "docs/how-to/limits.md",
        "docs/how-to/celery.md",
    ],
)
def test_the_python_examples_of_a_page_run_as_one_file(project, page):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    source = "\n".join(blocks)
    (project.folder / "example.py").write_text(source)
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        project.env |= aws_environment(f"http://127.0.0.1:{nowhere.getsockname()[1]}")
        project.python(*(["-m", "pytest", "-q"] if "def test_" in source else []), "example.py")
        project.run("run", "example.py", "--until-idle")
        assert project.json("status", "example.py") and not project.json("dead", "example.py")


@pytest.mark.parametrize(
    ("page", "options"),
    [
        ("concepts/workers", WorkerOptions),
        ("concepts/workers", JoinOptions),
        ("concepts/workers", Timing),
        ("concepts/workers", TopicOptions),
        ("operations/running", Settings),
    ],
)
def test_every_option_has_a_row_in_its_page(page, options):
    named = "".join(re.findall(r"^\|[^|]*", (ROOT / f"docs/{page}.md").read_text(), re.MULTILINE))
    assert [name for name in options.__annotations__ if f"`{name}`" not in named] == []


def test_operations_lists_every_command():
    add_installed()
    listed = set()
    for command, rest in re.findall(r"`fanline (\w+) ?([^`]*)`", OPERATIONS):
        listed |= {command, *(f"{command} {word}" for word in rest.split("\\|"))}
    commands = set()
    for name in (name for name in fanline if not name.startswith("-")):
        commands |= {f"{name} {word}" for word in fanline[name] if not word.startswith("-")} or {name}
    assert len(commands) > 30 and commands - listed == set()


def test_operations_lists_every_variable_that_is_read_by_name():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    variables = set(re.findall(r'"(FANLINE_(?!WEB_|PUSH_|AWS_)[A-Z_]+)"', source))
    assert variables and [name for name in variables if f"`{name}`" not in OPERATIONS] == []


def setting_names(kind):
    for field in msgspec.structs.fields(kind):
        options = typing.get_args(field.type) or [field.type]
        sections = [each for each in options if isinstance(each, type) and issubclass(each, msgspec.Struct)]
        yield from setting_names(sections[0]) if sections else [field.name]


@pytest.mark.parametrize(
    ("section", "kind"),
    [("aws", AwsSettings), ("push", PushSettings), ("web", ServerSettings), ("web", ApiSettings)],
)
def test_operations_leads_to_every_setting_of_a_section(section, kind):
    [row] = re.findall(rf"^\| `\[{section}\]`.*", OPERATIONS, re.MULTILINE)
    pages = "".join(
        (ROOT / "docs/operations" / page).read_text() for page in re.findall(r"\(([\w./-]+\.md)", row)
    )
    as_code = r"(`|\[[\w.]*[.\]] ?|^){}(`|[.\]]| =)"  # `name`, [section.name], or name = in an example.
    assert [name for name in setting_names(kind) if not re.search(as_code.format(name), pages, re.M)] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def anchors(text):
    return [
        re.sub(r"[^\w -]", "", title).replace(" ", "-")
        for title in re.findall(r"^#+ (.*)", text.lower(), re.M)
    ]
