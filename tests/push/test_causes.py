"""What an alert's report says held it up, from stored records."""

import pytest

from fanline import Row, clock
from fanline.push import report
from fanline.push.alerts import alert_store, lifecycle
from fanline.push.alerts.lifecycle import ChannelPlan, Halt
from fanline.push.delivery import quota, records
from fanline.push.delivery.records import Record
from fanline.push.delivery.setbacks import Setback, of_replies
from fanline.push.providers.base import Replies
from fanline.push.topology import Slice, alert_table
from tests.support.push.stored_rows import ALERT

OUTAGE = bytes.fromhex(
    "dc0016010a0a00000000c4000a0081cd23280a008000cb0000000000000000c400c0800081a66f757461676596cb41d9"
    "54fc40400000cb41d954fc42000000cb41d954fc424000000a91b253657276696365556e617661696c61626c65cb0000"
    "0000000000000000"
)
"""A record with a setback, as releases have written it. Add samples, and change none."""
START = 1_700_000_000


@pytest.fixture
def reported(wait):
    """Report an alert that began at START, with this plan and these records on one channel."""

    def reported(plan, *slices, channel="apns", **changes):
        wait(alert_table.put([Row("alert/cup", "alert", ALERT)]))
        alert = wait(alert_store.get("cup"))
        for name, value in {"plans": {channel: plan}, **changes}.items():
            setattr(alert, name, value)
        for index, record in enumerate(slices):
            wait(records.save(alert, Slice("cup", channel, index, 0), record, None))
        return wait(report(alert))

    return reported


def test_a_stored_outage_is_still_named(reported, wait):
    wait(alert_table.put([Row("records/apns/cup", "0", OUTAGE)]))
    assert list(map(str, reported(ChannelPlan(1, 10)).causes)) == [
        "apns had an outage from 1s to 8s (ServiceUnavailable), which put off 10 of its pushes."
    ]


def test_the_few_refusals_that_a_provider_always_gives_are_no_outage(reported):
    setbacks = {"outage": Setback(START, START + 60, START + 61, 5, ("InternalServerError",))}
    record = Record(1000, 1000, within_deadline=1000, latencies={30_000: 1000}, setbacks=setbacks)
    found = reported(ChannelPlan(1, 1000), record)
    assert (found.causes, found.missing) == ([], None)


def test_a_wait_for_the_quota_shows_before_any_sender_has_recorded_it(reported, wait):
    wait(quota.Quota(6000, 0).reserve("fcm", 60_000, 60_000))
    [cause] = reported(ChannelPlan(1, 1000), channel="fcm").causes
    assert (cause.kind, cause.ongoing) == ("quota", True)


def test_a_halt_that_was_never_resumed_ends_with_the_cancel(reported):
    plan = lifecycle.after(ChannelPlan(1, 10), Halt(0, "the key is wrong"), START + 2)
    [cause] = reported(plan, cancelled=START + 200).causes
    assert str(cause) == "apns was halted from 2s until it was cancelled at 3.3m: the key is wrong."


def test_the_first_releases_hold_is_given_in_the_alerts_totals_too(reported):
    plan = ChannelPlan(2, 1900, held="667 of 950 tokens were refused, and none was removed: why")
    slices = [Record(950, 950 - held, pending_hashes=bytes(12 * held)) for held in (667, 650)]
    found = reported(plan, *slices)
    assert found.halted == {"apns": "1,317 of 1,900 tokens were refused, and none was removed: why"}
    assert found.missing == "1,317 of 1,900 are not known to have got it: 1,317 on apns."


def test_a_cancelled_alert_owns_up_to_pushes_that_may_have_arrived(reported):
    earlier_format = Record(3000, cancelled=3000, in_doubt=2404)
    found = reported(ChannelPlan(2, 6000), earlier_format, cancelled=clock.now())
    assert found.may_have_got_it == 2404 and "2,404 may have got it" in found.missing
    assert found.missing.endswith("in flight are not counted until their senders report.")


def test_throttling_is_told_from_an_outage(reported):
    replies = Replies(retry=list(range(10)), passing={"QUOTA_EXCEEDED": "throttled"})
    replies.count("QUOTA_EXCEEDED", 10)
    record = Record(10, 10, setbacks=of_replies(replies, "", START + 1, START + 8))
    [cause] = reported(ChannelPlan(1, 10), record, channel="fcm").causes
    assert cause.kind == "throttled" and "put off 10 of" in cause.what and "fcm_quota" in cause.fix
