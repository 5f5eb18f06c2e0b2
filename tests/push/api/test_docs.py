import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import msgspec

from fanline.push.api.settings import ApiSettings
from fanline.web.settings import ServerSettings

API, SERVING, PEOPLE = (
    (Path(__file__).parents[3] / f"docs/push/{name}.md").read_text()
    for name in ("push-api", "serving", "people")
)


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def last_answer(server, page):
    script = blocks("bash", page)[0].replace(":8080", f":{server.port}").replace("curl", "curl -f -w '\\n'")
    env = server.project.env | {"no_proxy": "127.0.0.1"}
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    done = subprocess.run(["bash", "-ec", script], env=env, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_the_first_example_ends_in_a_report_with_its_receipt(server):
    assert last_answer(server, SERVING)["received_within_deadline"] == 1


def test_the_example_for_people_ends_in_the_users_device_and_message(server):
    user = last_answer(server, PEOPLE)
    assert (user["devices"][0]["token"], user["messages"][0]["id"]) == ("7a7b7c7d", "reply-31")


def test_the_bodies_shown_are_accepted(server):
    device, alert = map(json.loads, blocks("json", API))
    assert server.post("/devices", device).status == 200
    assert server.post("/alerts", alert).status == 202


def test_the_settings_shown_are_the_defaults():
    assert tomllib.loads(blocks("toml", SERVING)[0])["web"] == msgspec.to_builtins(ServerSettings()) | {
        "push": msgspec.to_builtins(ApiSettings())
    }


def test_the_routes_shown_are_those_served(server):
    paths = server.get("/openapi.json").body["paths"]
    served = {f"{method.upper()} {path.replace('{id}', 'ID')}" for path in paths for method in paths[path]}
    assert set(re.findall(r"^\| `((?:GET|POST|PUT|DELETE) \S+)`", API, re.MULTILINE)) == served
