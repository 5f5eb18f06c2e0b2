import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec

from fanline.cli.commands import add_installed, fanline
from fanline.push.api.settings import ApiSettings
from fanline.web.settings import ServerSettings

PAGE, PEOPLE, MOVING_IN = (
    (Path(__file__).parents[3] / f"docs/{name}.md").read_text()
    for name in ("push/push-api", "push/people", "push/moving-in")
)


def blocks(language, page=PAGE):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def last_answer(server, page):
    script = blocks("bash", page)[0].replace(":8080", f":{server.port}").replace("curl", "curl -f -w '\\n'")
    env = server.project.env | {"no_proxy": "127.0.0.1"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_the_first_example_ends_in_a_report_with_its_receipt(server):
    assert last_answer(server, PAGE)["received_within_deadline"] == 1


def test_the_example_for_people_ends_in_an_erasure(server):
    assert last_answer(server, PEOPLE) == {"devices": 1, "messages": 1}


def test_the_commands_parse():
    add_installed()
    lines = [
        shlex.split(line, comments=True)
        for block in blocks("sh", PAGE + PEOPLE + MOVING_IN)
        for line in block.splitlines()
    ]
    found = [fanline.parse_args(words[1:], exit_on_error=False)[0].__name__ for words in lines[1:]]
    assert found == [
        "serve",
        "create",
        "create",
        "list_",
        "revoke",
        *["lookup"] * 2,
        *["erase"] * 2,
        *["import_"] * 3,
    ]


def test_the_settings_shown_are_the_defaults():
    assert tomllib.loads(blocks("toml")[0])["web"] == msgspec.to_builtins(ServerSettings()) | {
        "push": msgspec.to_builtins(ApiSettings())
    }


def test_the_routes_shown_are_those_served(server):
    paths = server.get("/openapi.json").body["paths"]
    served = {f"{method.upper()} {path.replace('{id}', 'ID')}" for path in paths for method in paths[path]}
    assert set(re.findall(r"^\| `((?:GET|POST|PUT|DELETE) \S+)`", PAGE, re.MULTILINE)) == served
