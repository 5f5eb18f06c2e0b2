import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fanline.cli.commands import add_installed, fanline
from tests.support.commands import until

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The words of each shell command on a page. A line goes on after a backslash or inside quotes."""
    script = "".join(blocks(page, "sh")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"""(?:"[^"]*"|'[^']*'|.)+""", script)]


def test_the_commands_of_the_readme_work(newsroom):
    (newsroom.folder / "subscribers.csv").write_text(blocks("docs/push/getting-started.md", "csv")[0])
    (newsroom.folder / "app.py").write_text(blocks("README.md", "python")[0])
    said = ""
    for line in "".join(blocks("README.md", "sh")).splitlines():
        piped, _, command = line.rpartition(" | ")
        if command.startswith("fanline "):
            said += newsroom.run(
                *shlex.split(command, comments=True)[1:], input="".join(shlex.split(piped)[1:])
            ).stdout
    assert "finished, 90% in 2m: met" in said
    assert newsroom.python("app.py").stdout == ""


def test_the_first_page_leads_from_an_empty_folder_to_the_output_that_it_shows(project):
    page = "docs/push/getting-started.md"
    sandbox, config, url, import_, send, run = (words[1:] for words in commands(page))
    project.start(*sandbox)
    until(lambda: "export" in "".join(project.notes("log")))
    project.env |= dict(word.split("=") for word in config + url) | {"no_proxy": "127.0.0.1"}
    (project.folder / "subscribers.csv").write_text(blocks(page, "csv")[0])

    said = project.run(*import_).stdout + project.run(*send).stdout
    shown, printed = (
        {tuple(line.split()) for line in text.splitlines()} for text in ("".join(blocks(page, "text")), said)
    )
    assert shown <= printed  # The columns' widths go by the times in them.
    assert project.python("-c", blocks(page, "python")[0]).stdout == "1\n"
    project.run(*run)
    until(lambda: sum('"alert_id"' in line for line in project.notes("log")) == 3)


def test_the_examples_follow_one_alert_from_its_audience_to_the_summary(newsroom, sandbox):
    (newsroom.folder / "subscribers.csv").write_text(blocks("docs/push/subscribers.md", "csv")[0])
    newsroom.run("push", "import", "subscribers.csv")
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    for name in ("alerts", "payloads", "corrections", "reports"):
        for words in commands(f"docs/push/{name}.md"):
            said = newsroom.run(*(re.sub(r"^\d{4}-.*Z$", tomorrow, word) for word in words[1:])).stdout
    assert re.search(r"By acceptance, ([2-6]) of \1 met the deadline", said)
    assert sandbox.sent("budget", token="0a1b2c3d")[-1].payload["aps"]["alert"]["title"] == "Y gyllideb"
    assert sandbox.received("budget-2") == {"0a1b2c3d": 1, "0b1b2c3d": 1}
    assert newsroom.python("-c", blocks("docs/push/corrections.md", "python")[0]).stdout == "night desk\n"


def test_every_command_of_every_page_parses():
    add_installed()
    found = [
        words for page in ROOT.glob("docs/push/*.md") for words in commands(page) if words[0] == "fanline"
    ]
    for flags in re.findall(
        r"^\|.*\| `(--.*)` \|$", (ROOT / "docs/push/sandbox.md").read_text(), re.MULTILINE
    ):
        found.append(["fanline", "push", "sandbox", *flags.split()])
    assert len({fanline.parse_args(words[1:], exit_on_error=False)[0] for words in found}) > 15
