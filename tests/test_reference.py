"""The generated reference leaves nothing out, and describes all that it holds."""

import importlib
import re
from pathlib import Path

import griffe
import pytest
import yaml

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference"
PUBLIC = [
    "fanline",
    *(f"fanline.{name}" for name in ["admin", "contrib.django", "items", "push", "push.sandbox", "testing"]),
]


@pytest.fixture(scope="module")
def source():
    return griffe.load("fanline", search_paths=[ROOT / "src"], allow_inspection=False)


def entries(source, *pages):
    """What each `::: name` of these pages, or of all, refers to, with its options."""
    for page in [REFERENCE / name for name in pages] or sorted(REFERENCE.glob("*.md")):
        for name, options in re.findall(r"^::: fanline\.(\S+)\n((?: .*\n)*)", page.read_text(), re.MULTILINE):
            found = source[name]
            yield (
                found.final_target if found.is_alias else found,
                (yaml.safe_load(options) or {}).get("options", {}),
            )


def shown(entry, options):
    """The entry and its members. What `__init__` sets is public only if it has a docstring."""
    yield entry
    members = entry.all_members if options.get("inherited_members") else entry.members
    hidden = [pattern.removeprefix("!") for pattern in options.get("filters", ["!^_"])]
    for name in options.get("members", members) if entry.is_class else ():
        member = members[name]
        if not any(re.search(pattern, name) for pattern in hidden) and (
            member.docstring or not is_set_in_init(member)
        ):
            yield member


def is_set_in_init(member):
    return member.is_attribute and "self." in member.source.partition("=")[0]


def test_every_public_name_is_in_the_reference(source):
    listed = {entry.path for entry, _ in entries(source)}
    names = [f"{module}.{name}" for module in PUBLIC for name in importlib.import_module(module).__all__]
    names += [each.path for module in ("app", "topic", "worker") for each in options_in(source[module])]
    names.remove("fanline.push.app")  # An App, which the page's introduction describes.
    assert [
        name for name in names if source[name.removeprefix("fanline.")].canonical_path not in listed
    ] == []


def options_in(module):
    classes = (each for each in module.members.values() if not each.is_alias and each.is_class)
    return [each for each in classes if each.name.endswith(("Options", "Timing"))]


def test_every_name_option_and_setting_has_a_description(source):
    def is_described(each):
        in_a_section = each.parent.docstring and re.search(
            rf"^    {each.name}: ", each.parent.docstring.value, re.M
        )
        return each.docstring or in_a_section

    everything = [each for entry in entries(source) for each in shown(*entry)]
    assert len(everything) > 400
    assert [each.path for each in everything if not is_described(each)] == []


def test_every_section_and_variable_is_on_the_page_of_settings(source):
    code = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    sections = set(re.findall(r"^class (\w*Settings)\((?:msgspec\.)?Struct", code, re.MULTILINE))
    assert sections and sections <= {entry.name for entry, _ in entries(source, "settings.md")}
    variables = set(re.findall(r'"(FANLINE_(?!WEB_|PUSH_|AWS_)[A-Z_]+)"', code))
    page = (REFERENCE / "settings.md").read_text()
    assert variables and [name for name in variables if f"`{name}`" not in page] == []


def test_every_command_and_flag_has_a_description(project):
    hooks = str(ROOT / "scripts/mkdocs_hooks.py")
    page = project.python("-c", f"import runpy; print(runpy.run_path({hooks!r})['commands']())").stdout
    commands = re.findall(r"^#+ (fanline .*)\n+(?:```[^`]*```\n+)?(.)", page, re.MULTILINE)
    flags = re.findall(r"^\* (`.*?`): ?(.?)", page, re.MULTILINE)
    assert len(commands) > 40 and len(flags) > 200
    assert [name for name, first in commands + flags if first in ("", "*", "#")] == []


def test_the_examples_in_docstrings_run_as_one_file(source, project):
    everything = [
        each for entry in entries(source, "api.md", "admin.md", "testing.md") for each in shown(*entry)
    ]
    text = "\n".join(each.docstring.value for each in everything if each.docstring)
    examples = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    (project.folder / "example.py").write_text("\n".join(examples))
    assert "1 passed" in project.python("-m", "pytest", "-q", "example.py").stdout
