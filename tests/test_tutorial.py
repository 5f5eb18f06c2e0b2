"""Follow the tutorial and the walk through operations, and compare what each command prints with the page."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.emulators import aws_environment

DOCS = Path(__file__).parents[1] / "docs"


def words(text):
    """Without the rules and the padding of tables."""
    return " ".join(text.replace("─", "").split())


def follow(text, project, variables, postgres_url=None):
    env = {name: value for name, value in project.env.items() if not name.startswith(("AWS_", "PYTEST_"))}
    env |= variables | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    for kind, block in re.findall(r"^```(python|toml|console)\n(.*?)^```", text, re.M | re.S):
        if kind != "console":
            with (project.folder / block.split()[1]).open("a") as file:  # Its first line is `# NAME`.
                file.write(block)
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.M):
            if exported := re.fullmatch(r"export (\w+)=(.*)", command):
                env[exported[1]] = postgres_url if exported[2].startswith("postgresql:") else exported[2]
                continue
            done = subprocess.run(
                command, shell=True, cwd=project.folder, env=env, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
            pattern = ".*".join(re.escape(words(part)) for part in shown.split("…"))
            assert re.fullmatch(pattern, words(done.stdout)), f"$ {command}\n{done.stdout}"


def test_the_tutorial_goes_as_it_is_written(project, ministack, postgres_url):
    follow((DOCS / "tutorial.md").read_text(), project, aws_environment(ministack), postgres_url)


def test_the_pages_on_operations_go_as_they_are_written(project):
    pages = ("install", "running", "reports", "dead-letters", "changing", "warming")
    follow("".join((DOCS / f"operations/{page}.md").read_text() for page in pages), project, {})
