import re
import shlex
from pathlib import Path

import pytest

from fanline.push.settings import PushSettings

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/push/getting-started.md"])
def test_the_commands_of_a_page_work(newsroom, page):
    (newsroom.folder / "subscribers.csv").write_text(blocks("docs/push/getting-started.md", "csv")[0])
    (newsroom.folder / "app.py").write_text(blocks(page, "python")[0])
    said = ""
    for line in "".join(blocks(page, "sh")).splitlines():
        piped, _, command = line.rpartition(" | ")
        if command.startswith("fanline "):
            said += newsroom.run(
                *shlex.split(command, comments=True)[1:], input="".join(shlex.split(piped)[1:])
            ).stdout
    assert "finished, 90% in 2m: met" in said
    assert newsroom.python("app.py").stdout == ("1\n" if "push" in page else "")


def test_every_setting_has_a_row():
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/push/getting-started.md").read_text(), re.MULTILINE)
    assert set(PushSettings.__struct_fields__) - set(rows) == {"apns", "fcm", "web", "apps"}


def test_the_examples_of_audiences_and_corrections_work(newsroom, sandbox):
    rows = "0a,apns,uk,cy-GB\n0a,apns,politics,cy-GB\n0b,apns,uk,\n0b,apns,quiet,\n"
    newsroom.run("push", "import", "-", input=f"token,platform,topic,locale\n{rows}")
    for line in "".join(blocks("docs/push/alerts.md", "sh")).replace("\\\n", "").splitlines():
        said = newsroom.run(*shlex.split(line, comments=True)[1:]).stdout
    assert "By acceptance, 2 of 2 met the deadline" in said
    assert sandbox.sent("budget", token="0a")[-1].payload["aps"]["alert"]["title"] == "Y gyllideb"
    assert sandbox.received("budget-2") == {"0a": 1, "0b": 1}
    assert newsroom.python("-c", blocks("docs/push/alerts.md", "python")[0]).stdout == "night desk\n"
