import re
import socket
from pathlib import Path

from tests.support.emulators import aws_environment

ROOT = Path(__file__).parents[1]


def test_the_python_examples_of_the_readme_run_as_one_file(project):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)
    source = "\n".join(blocks)
    (project.folder / "example.py").write_text(source)
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        project.env |= aws_environment(f"http://127.0.0.1:{nowhere.getsockname()[1]}")
        project.python("example.py")
        project.run("run", "example.py", "--until-idle")
        assert project.json("status", "example.py") and not project.json("dead", "example.py")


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
