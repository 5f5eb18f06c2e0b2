"""The `[push]` section, with more than one app."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from fanline.errors import ConfigError
from fanline.push import settings
from fanline.push.providers import connect
from fanline.push.providers.base import PUSH_SERVICES, Options
from tests.support.push.h2_server import H2Server
from tests.support.push.sending import accepted, alert, in_loop, tokens

MANUAL = (Path(__file__).parents[2] / "docs/push/providers.md").read_text()


@pytest.fixture
def manuals_file(shared_sandbox, tmp_path, monkeypatch):
    """The manual's examples as one fanline.toml, with the sandbox's keys beside it."""
    shutil.copytree(shared_sandbox.folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "fanline.toml").write_text("\n".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)))
    monkeypatch.setenv("FANLINE_CONFIG", str(tmp_path / "fanline.toml"))
    return tmp_path / "fanline.toml"


def test_the_manuals_settings_load_and_name_usable_keys(manuals_file):
    assert tomllib.loads(manuals_file.read_text())["push"].keys() == {"apns", "fcm", "web", "apps"}
    for channel in ("apns", "fcm", "web", "apns:sport"):
        connect(channel, settings.load().provider(channel)).check(alert())


def test_the_manual_explains_every_option():
    page = (Path(__file__).parents[2] / "docs/push/payloads.md").read_text()
    assert [name for name in Options.__struct_fields__ if f"`{name}`" not in page] == []


@in_loop
async def test_each_app_sends_as_itself_with_its_own_overrides(manuals_file, monkeypatch):
    async with H2Server(manuals_file.parent) as server:
        for prefix in ("FANLINE_PUSH_APNS", "FANLINE_PUSH_APPS_SPORT_APNS"):
            monkeypatch.setenv(f"{prefix}_ENDPOINT", server.endpoint)
            monkeypatch.setenv(f"{prefix}_CA_FILE", str(manuals_file.with_name("ca.pem")))
        for channel in ("apns", "apns:sport"):
            found = settings.load().provider(channel)
            assert found.endpoint == server.endpoint
            sender = connect(channel, found)
            assert accepted(await sender.send(alert("a1"), tokens(1))) == 1
            await sender.close()
    assert [request.headers["apns-topic"] for request in server.requests] == [
        "org.example.news",
        "org.example.sport",
    ]
    assert [json.loads(request.body)["alert_id"] for request in server.requests] == ["a1", "a1"]


def test_an_apps_mistake_is_named_by_its_own_section(manuals_file, monkeypatch):
    monkeypatch.setenv("FANLINE_PUSH_APPS_SPORT_APNS_KEY_FILE", "missing.p8")
    with pytest.raises(ConfigError, match=r"^push\.apps\.sport\.apns\.key_file: cannot read"):
        connect("apns:sport", settings.load().provider("apns:sport"))
    with pytest.raises(ConfigError, match=r"no \[push\.apps\.sport\.fcm\] section"):
        settings.load().provider("fcm:sport")


def test_the_environment_can_list_the_push_services(manuals_file, monkeypatch):
    monkeypatch.setenv("FANLINE_PUSH_WEB_SERVICES", "a.example.org,b.example.org")
    assert settings.load().web_services("web") == ("a.example.org", "b.example.org")
    assert settings.load().web_services("web:sport") == PUSH_SERVICES
