"""Alerts from end to end, through the real commands and the sandbox."""

import csv
import io
import json
import time
from datetime import UTC, datetime

import pytest

from fanline.push.sandbox import is_dead, is_refused
from tests.support.commands import until


@pytest.mark.slow
def test_each_live_device_gets_an_alert_once_and_dead_ones_are_removed(newsroom, sandbox):
    sandbox.change(dead=0.05)
    tokens = {*newsroom.subscribe(3000), *newsroom.subscribe(3000, "sport", start=2000)}
    live = {token for token in tokens if not is_dead(token, 0.05)}
    said = newsroom.send("--topic", "Sport", "--wait").stdout
    assert newsroom.received() == dict.fromkeys(live, 1)
    report = newsroom.report()
    assert newsroom.outcomes() == {"accepted": len(live), "dead": 5000 - len(live)}
    assert (report["within_deadline"], report["verdict"], report["topics"]) == (
        len(live),
        "met",
        ["news", "sport"],
    )
    assert 0 < report["p50_ms"] <= report["p99_ms"] <= report["duration_ms"]
    assert {name: part["audience"] for name, part in report["platforms"].items()} == {
        "apns": 2500,
        "fcm": 2500,
    }
    assert "90% in 2m: met" in said
    assert newsroom.subscribers() == live


def test_the_same_id_never_sends_twice_and_no_token_enters_a_queue_or_log(newsroom):
    tokens = newsroom.subscribe(2500)
    newsroom.send()
    assert "Already had" in newsroom.send().stdout
    assert newsroom.outcomes() == {"pending": 2500}
    log = newsroom.run("run", "fanline.push", "--until-idle").stderr
    newsroom.send("--wait")
    assert newsroom.received() == dict.fromkeys(tokens, 1)
    assert tokens[0][:40] not in log
    assert "other topics or content" in newsroom.error(*newsroom.sending("--link", "https://example.org/"))


@pytest.mark.parametrize(
    ("arguments", "environment", "said"),
    [
        (["--topic", "nwes"], {}, 'there is no topic "nwes"; did you mean "news"?'),
        (["--link", "https://example.org/" + "x" * 5000], {}, "4,096"),
        ([], {"FANLINE_PUSH_APNS_KEY_FILE": "absent.p8"}, "push.apns.key_file: cannot read absent.p8"),
        ([], {"FANLINE_PUSH_WINDWO": "5"}, 'did you mean "FANLINE_PUSH_WINDOW"'),
        ([], {"FANLINE_CONFIG": ""}, "no [push.apns] section"),
    ],
)
@pytest.mark.slow
def test_a_mistake_is_named_before_anything_is_queued(newsroom, arguments, environment, said):
    newsroom.subscribe(4)
    newsroom.env |= environment
    assert said in newsroom.error(*newsroom.sending(*arguments), code=2 if arguments else 1)
    assert newsroom.json("push", "report") == []


def test_only_the_recipients_that_failed_are_retried(newsroom, sandbox):
    sandbox.change(fail=0.2, goaway_every=700)
    tokens = newsroom.subscribe(3000, platforms=["apns"])
    newsroom.send("--wait")
    assert newsroom.received() == dict.fromkeys(tokens, 1)
    assert newsroom.outcomes() == {"accepted": 3000}
    assert newsroom.report()["reasons"]["ServiceUnavailable"] > 0


@pytest.mark.parametrize("audience", [10, 5000])
@pytest.mark.slow
def test_a_wrong_environment_halts_the_alert_and_costs_no_token(newsroom, sandbox, audience):
    tokens = newsroom.subscribe(audience)
    sandbox.change(refuse=1.0)
    assert "fanline push resume" in newsroom.send("--wait", code=1).stdout
    assert (newsroom.report()["state"], newsroom.outcomes()) == ("halted", {"pending": audience})
    assert newsroom.subscribers() == set(tokens)
    sandbox.change(refuse=0.0)
    newsroom.run("push", "resume", newsroom.id, "--wait")
    assert newsroom.received() == dict.fromkeys(tokens, 1)
    assert newsroom.outcomes() == {"accepted": audience}


def test_a_wrong_key_halts_one_platform_while_the_other_finishes(newsroom):
    newsroom.subscribe(100)
    newsroom.env["FANLINE_PUSH_APNS_KEY_ID"] = "WRONGKEY00"
    assert "check key_file, key_id and team_id" in newsroom.send("--wait", code=1).stdout
    assert newsroom.outcomes() == {"accepted": 50, "pending": 50}
    del newsroom.env["FANLINE_PUSH_APNS_KEY_ID"]
    newsroom.send("--wait")
    assert newsroom.outcomes() == {"accepted": 100}


def test_a_cancel_stops_an_alert_in_mid_flight(newsroom, sandbox):
    sandbox.change(latency=0.2, apns_streams=5)
    newsroom.subscribe(5000, platforms=["apns"])
    sender = newsroom.start(*newsroom.sending("--wait"))
    sandbox.wait(newsroom.id, 1)
    newsroom.run("push", "cancel", newsroom.id)
    assert sender.wait(30) == 1
    newsroom.work()
    accepted = len(newsroom.received())
    assert newsroom.outcomes() == {"accepted": accepted, "cancelled": 5000 - accepted}


def test_an_alert_that_outlasts_an_outage_is_never_sent(newsroom, sandbox):
    newsroom.subscribe(50)
    newsroom.send("--expires", "200ms")
    until(lambda: newsroom.outcomes() == {"expired": 50})
    newsroom.work()
    assert newsroom.received() == {}
    assert (newsroom.outcomes(), newsroom.report()["exact"]) == ({"expired": 50}, True)


def test_a_story_reaches_a_reader_of_two_editions_once(newsroom):
    first, second = newsroom.subscribe(30, "uk"), newsroom.subscribe(30, "us", start=20)
    newsroom.send("--story", "budget", topic="uk", id=f"{newsroom.id}-uk")
    dry = newsroom.send("--story", "budget", "--dry-run", "--json", topic="us")
    assert json.loads(dry.stdout) == [{"audience": 20, "apns": 10, "fcm": 10}]
    assert len(newsroom.json("push", "report")) == 1
    newsroom.send("--story", "budget", topic="us")
    newsroom.work()
    assert (set(newsroom.received(f"{newsroom.id}-uk")), set(newsroom.received())) == (
        set(first),
        set(second[10:]),
    )


def test_an_alert_set_for_later_starts_its_clock_then(newsroom):
    tokens = newsroom.subscribe(20)
    at = time.time() + 4
    newsroom.send("--at", datetime.fromtimestamp(at, UTC).isoformat(), "--wait")
    assert time.time() >= at
    assert newsroom.report()["started"] >= at - 0.001
    assert set(newsroom.received()) == set(tokens)


def test_a_test_send_reaches_one_device_and_records_nothing(newsroom, sandbox):
    sending = (
        "push",
        "send",
        "--title",
        "T",
        "--id",
        newsroom.id,
        "--test-token",
        "<00AA BB>",
        "--platform",
        "ios",
    )
    newsroom.run(*sending)
    assert newsroom.received() == {"00aabb": 1}
    assert newsroom.json("push", "report") == []
    sandbox.change(dead=1.0)
    assert "Unregistered" in newsroom.error(*sending)


def test_the_quota_paces_senders_and_send_says_when_it_rules_out_the_deadline(newsroom):
    tokens = newsroom.subscribe(1000, platforms=["fcm"])
    newsroom.env |= {"FANLINE_PUSH_FCM_QUOTA": "30000", "FANLINE_PUSH_FCM_RAMP": "0"}
    assert "out of reach" in newsroom.send("--deadline", "90% in 1s", "--wait").stderr
    assert newsroom.received() == dict.fromkeys(tokens, 1)
    assert newsroom.report()["verdict"] == "missed"


def test_an_export_imports_again_and_a_report_is_safe_in_a_spreadsheet(newsroom):
    newsroom.run(
        "push", "import", "-", input="token,platform,topic,registered\n0a,apns,uk,2026-01-01\n-x,fcm,é,\n"
    )
    newsroom.env["PYTHONIOENCODING"] = "latin-1"
    exported = newsroom.run("push", "export").stdout
    assert "0 were new" in newsroom.run("push", "import", "-", input=exported).stdout
    newsroom.run("push", "send", "--topic", "uk", "--title", '=HYPERLINK("x")', "--id", "@id")
    [row] = csv.DictReader(io.StringIO(newsroom.run("push", "report", "--csv").stdout))
    assert (row["id"], row["title"], row["audience"]) == ("'@id", '\'=HYPERLINK("x")', "1")


def test_the_demo_checks_its_report_against_the_sandbox(project):
    project.env["FANLINE_URL"] = "users-own"
    played = project.run("push", "demo", "--scale", "0.005", "--json")
    alerts = json.loads(played.stdout)
    assert [each["report"]["audience"] for each in alerts] == [4447, 2773, 1436, 87]
    assert all(each["report"]["accepted"] == each["sandbox"]["distinct"] for each in alerts)
    assert "local sandbox that has no quota" in played.stderr
    assert list(project.folder.iterdir()) == []


def test_browsers_are_reached_and_a_refusal_of_them_all_halts(newsroom, sandbox):
    rows = [
        f'{{"token": {each}, "platform": "web", "topic": "news"}}\n'
        for each in sandbox.subscriptions(range(20))
    ]
    newsroom.run("push", "import", "-", input="".join(rows))
    sandbox.change(refuse=1.0)
    newsroom.send("--wait", code=1)
    assert newsroom.outcomes() == {"pending": 20}
    sandbox.change(refuse=0.0)
    newsroom.send("--wait")
    assert newsroom.outcomes() == {"accepted": 20}
    assert len(newsroom.received()) == 20


def test_a_further_app_is_sent_to_with_its_own_settings(newsroom, sandbox):
    rows = "token,platform,topic,app\n0a,apns,news,\n0b,apns,news,us\n"
    assert "no [push.apps.us.apns] section" in newsroom.error("push", "import", "-", input=rows)
    config = sandbox.config_file.read_text()
    section = config.partition("[push.apns]")[2].partition("\n[")[0]
    (newsroom.folder / "fanline.toml").write_text(f"{config}\n[push.apps.us.apns]{section}")
    del newsroom.env["FANLINE_CONFIG"]
    newsroom.run("push", "import", "-", input=rows)
    newsroom.send("--wait")
    assert newsroom.received() == {"0a": 1, "0b": 1}
    assert list(newsroom.report()["platforms"]) == ["apns", "apns:us"]


def test_a_flood_of_made_up_tokens_keeps_the_news_from_no_real_reader(newsroom, sandbox):
    sandbox.change(refuse=0.8)
    tokens = newsroom.subscribe(20_000, platforms=["apns"])
    real = {token for token in tokens if not is_refused(token, 0.8)}
    newsroom.send("--wait", code=1)
    assert newsroom.received() == dict.fromkeys(real, 1)
    assert newsroom.report()["state"] == "halted"
    newsroom.run("push", "resume", newsroom.id, "--lenient", "--wait")
    assert newsroom.outcomes() == {"accepted": len(real), "failed": 20_000 - len(real)}
