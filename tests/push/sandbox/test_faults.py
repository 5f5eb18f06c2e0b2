"""The sandbox can give every refusal in the providers' tables, and each has the outcome that the manual states."""

import re
import time
import tomllib
from pathlib import Path

import pytest

from fanline.errors import ConfigError
from fanline.push.providers import apns, fcm, web_service
from fanline.push.providers.base import PLATFORMS
from fanline.push.sandbox import SandboxOptions, is_dead, is_refused
from fanline.push.sandbox.mocks.quota import Quota
from fanline.push.sandbox.reasons import STATUSES
from tests.support.push.sending import accepted, alert, audience, in_loop, provider, tokens

MANUAL = (Path(__file__).parents[3] / "docs/push/refusals.md").read_text()
HEADINGS = {"apns": "APNs", "fcm": "FCM", "web": "Web Push"}


def documented(platform):
    """Each reason's outcome, from the manual's table."""
    table = MANUAL.partition(f"## {HEADINGS[platform]} refusals")[2].partition("\n#")[0]
    rows = [line.split("|") for line in table.splitlines() if line.startswith("|")][2:]
    return {
        reason: row[-2].split()[0].strip(",.") for row in rows for reason in re.findall(r"`(\w+)`", row[-3])
    }


def outcome(replies):
    places = {
        "Halt": replies.halt,
        "Reject": replies.rejected,
        "Remove": replies.gone,
        "Suspect": replies.suspect,
    }
    return next(
        name for name, found in (places | {"Fail": replies.failed, "Retry": replies.retry}).items() if found
    )


@pytest.mark.parametrize("platform", PLATFORMS)
@in_loop
async def test_every_reason_has_the_outcome_in_the_manual(sandbox, platform):
    seen, one = {}, audience(sandbox, platform, 1)
    async with provider(sandbox, platform) as sender:
        # The one that pauses the sender goes last.
        for reason in sorted(STATUSES[platform], key="TooManyProviderTokenUpdates".__eq__):
            sandbox.change(refuse=1, refuse_reason=reason)
            replies = await sender.send(alert(), one)
            assert replies.reasons.keys() <= {reason, f"HTTP {STATUSES[platform][reason]}"}
            seen[reason] = outcome(replies)
    assert seen == documented(platform)


@pytest.mark.parametrize(
    ("platform", "rules"), [("apns", apns.RULES), ("fcm", fcm.RULES), ("web", web_service.RULES)]
)
def test_the_sandbox_has_every_reason_that_a_provider_knows(platform, rules):
    assert {(status, reason) for status, reason in rules if reason} <= {
        (status, reason) for reason, status in STATUSES[platform].items()
    }


@pytest.mark.parametrize("platform", PLATFORMS)
@in_loop
async def test_the_same_share_of_tokens_is_refused_each_time_as_another_apps(sandbox, platform):
    sandbox.change(refuse=0.3, dead=0.1)
    news, everyone = alert(), audience(sandbox, platform, 200)
    refused = [index for index, token in enumerate(everyone) if is_refused(token, 0.3)]
    async with provider(sandbox, platform) as sender:
        for _ in range(2):
            replies = await sender.send(news, everyone)
            assert sorted(replies.rejected if platform == "web" else replies.suspect) == refused
            assert len(replies.gone) == sum(is_dead(token, 0.1) for token in everyone)
    assert sandbox.counts()[news.id].refused == 2 * len(refused) == pytest.approx(120, abs=60)


@in_loop
async def test_a_reason_spares_the_services_that_do_not_have_it(sandbox):
    sandbox.change(refuse=1, refuse_reason="BadTopic")
    async with provider(sandbox, "fcm") as sender:
        assert accepted(await sender.send(alert(), tokens(3))) == 3
    with pytest.raises(ConfigError, match='did you mean "BadTopic"'):
        SandboxOptions(refuse_reason="BadTopics")


@in_loop
async def test_past_the_fcm_quota_messages_get_429_and_are_counted(sandbox):
    sandbox.change(fcm_quota=30)
    news = alert()
    async with provider(sandbox, "fcm") as sender:
        assert len((await sender.send(news, [b"invalid"] * 5)).gone) == 5
        replies = await sender.send(news, tokens(40))
    counts = sandbox.counts()[news.id]
    assert (counts.accepted, counts.over_quota, replies.reasons) == (25, 15, {"QUOTA_EXCEEDED": 15})
    assert 30 < replies.retry_after <= 60
    assert tomllib.loads(sandbox.config_file.read_text())["push"]["fcm_quota"] == 30


def test_the_quota_is_refilled_each_minute_from_its_first_use():
    quota = Quota()
    assert [quota.take(2, now) for now in (7, 8, 9, 66.5, 67, 68, 69, 300, 301, 302)] == [
        0,
        0,
        58,
        1,
        0,
        0,
        58,
        0,
        0,
        5,
    ]


@in_loop
async def test_apples_time_of_death_can_be_set_in_the_past(sandbox):
    sandbox.change(dead=1, dead_for=86_400)
    async with provider(sandbox, "apns") as sender:
        [(_, since)] = (await sender.send(alert(), tokens(1))).gone
    assert since == pytest.approx(time.time() - 86_400, abs=30)


@pytest.mark.parametrize("platform", PLATFORMS)
@in_loop
async def test_a_proxys_page_with_a_retry_after_date_is_obeyed(sandbox, platform):
    sandbox.change(fail=1, fail_html=True, retry_after=100, retry_as_date=True)
    async with provider(sandbox, platform) as sender:
        replies = await sender.send(alert(), audience(sandbox, platform, 1))
    assert (replies.reasons, replies.retry_after) == ({"HTTP 503": 1}, pytest.approx(100, abs=20))


@in_loop
async def test_refused_streams_are_sent_again_and_arrive_once(sandbox):
    sandbox.change(reset=0.1)
    news = alert()
    async with provider(sandbox, "apns") as sender:
        assert accepted(await sender.send(news, tokens(100))) == 100
    assert sandbox.counts()[news.id].repeats == 0


@in_loop
async def test_a_connection_that_is_dropped_for_its_errors_leaves_every_token_an_outcome(sandbox):
    sandbox.change(refuse=1, error_limit=1)
    async with provider(sandbox, "apns", connections=1) as sender:
        replies = await sender.send(alert(), tokens(4))
    assert replies.suspect and replies.in_doubt
    assert len(replies.suspect) + len(replies.retry) == 4
