"""Rows as releases have written them. Later releases must open them, so add samples and change none."""

import pytest

from fanline import Row, clock
from fanline.push import Draft, app, report, summary
from fanline.push.alerts import alert_store
from fanline.push.alerts.drafts import alert_of
from fanline.push.alerts.lifecycle import ChannelPlan
from fanline.push.api import keys
from fanline.push.delivery import connections, quota
from fanline.push.people import message_store, readers
from fanline.push.receipts import counters
from fanline.push.settings import KEEP, PushSettings
from fanline.push.subscribers import staleness, subscriber_store
from fanline.push.topology import Slice, alert_table, slices, subscriber_table

ALERT = bytes.fromhex(
    "8ba47479706501ac6e6f74696669636174696f6e85a26964a3637570a57469746c65a55469746c65a4626f6479a4426f"
    "6479a765787069726573cb41dad27480000000a76f7074696f6e7380a6746f7069637391a2756ba763726561746564cb"
    "41d954fc40000000a6737461727473cb41d954fc40000000a8646561646c696e6592cb3feccccccccccccdcb405e0000"
    "00000000a573746f7279a573746f7279a7776974686f757491a27573ab66726573685f73696e6365cb00000000000000"
    "00a5706c616e7381a461706e7386a6736c6963657301a8657374696d6174650aa565706f636802a668616c746564c0a4"
    "68656c64a3776879a76c656e69656e74c2a963616e63656c6c6564c0"
)
RECORD = bytes.fromhex(
    "9f010a0701010000c40c000102030405060708090a0b06008178077b81ac556e726567697374657265640100cb000000"
    "0000000000"
)
SHARD = bytes.fromhex("93010181a461706e73920504")
SUBSCRIBER = bytes.fromhex("017241d954fc400000003061")
IMPORTED = bytes.fromhex("016941d954fc400000003061")
REMOVAL = bytes.fromhex("016441d954fc40000000")
DEVICE = bytes.fromhex("9501cb41d954fc4000000081a2756bcb41d954fc4000000090cb0000000000000000")
CLAIM = bytes.fromhex("9401b06366663031313365623030396238396601c3")
KEY = bytes.fromhex(
    "86a47479706501a46e616d65a46465736ba6646967657374c42089e93a87278b32986d7ce7e0d34f6d240cb271a841fc"
    "6870a1d5a0d5d51ec8f9a6746f7069637391a773706f72742f2aa9726561645f6f6e6c79c3a763726561746564cb41d9"
    "54fc40000000"
)
TOTALS = bytes.fromhex(
    "86a47479706501a6636f756e747389a861756469656e63650aa8616363657074656407a46465616401a66661696c6564"
    "01a76578706972656401a963616e63656c6c656400a770656e64696e6700af77697468696e5f646561646c696e6506a8"
    "696e5f646f75627400a96c6174656e63696573817807a7726561736f6e7381ac556e7265676973746572656401a76c61"
    "73745f6d737ba87265636f7264656401"
)
STALE_AFTER = bytes.fromhex("9301cb40ac200000000000cb41d954fc40000000")
STORY = bytes.fromhex("920181a363757091a2756b")
QUOTA = bytes.fromhex("83a47479706501a466726565cb41d954fc4067dd78a56c6576656ccb3fb3b96e66e8c0f6")
BINDING = bytes.fromhex("9401a3616e6ec4023061cb41d954fc40000000")
USER = bytes.fromhex("92019192a461706e73b8656338386238623438333632353535376666366137656237")
PUSH = bytes.fromhex(
    "9d01a16da164a461706e73b8656338386238623438333632353535376666366137656237cb41d954fc40000000cb41da"
    "d2748000000086a26964a96d6573736167653a6da57469746c65a154a4626f6479a142a765787069726573cb41dad274"
    "80000000a76f7074696f6e7380a561735f6f66c0c400a770656e64696e67c0cb0000000000000000c0"
)
NEWEST = bytes.fromhex("930292a461706e73b8656338386238623438333632353535376666366137656237cb41d954fc40000000")
TOKEN_HASH = "ec88b8b483625557ff6a7eb7"
"""That of the token 0a."""


def test_a_stored_alert_is_still_reported(wait):
    wait(alert_table.put([Row("alert/cup", "alert", ALERT), Row("records/apns/cup", "0", RECORD)]))
    wait(counters.table.put([Row("tallies/cup", "server", SHARD)]))
    alert = wait(alert_store.get("cup"))
    assert (alert.story, alert.without, alert.plans["apns"].epoch) == ("story", ["us"], 2)
    found = wait(report(alert))
    assert (found.title, found.deadline, found.reasons) == ("Title", "90% in 2m", {"Unregistered": 1})
    assert (found.audience, found.accepted, found.dead, found.failed) == (10, 7, 1, 1)
    assert (found.within_deadline, found.p50_ms, found.received) == (6, 120, 5)


def test_a_stored_subscriber_is_still_found_in_its_place(wait):
    wait(subscriber_table.put([Row("3/apns/uk", TOKEN_HASH, SUBSCRIBER)]))
    found = wait(
        subscriber_store.read(subscriber_store.Audience("apns", ["uk"]), 0, subscriber_store.HASH_SPACE)
    )
    value = found[subscriber_store.hash_of(b"0a")]
    assert subscriber_store.kind_and_time(value) == (subscriber_store.REGISTERED, 1.7e9)
    assert value[subscriber_store.TOKEN_AT :] == b"0a"


def test_stored_totals_are_still_reported_and_their_alert_listed(wait):
    index = Row("by-time", "1700000000.000000/cup", b"")
    wait(alert_table.put([Row("alert/cup", "alert", ALERT), Row("alert/cup", "totals/apns", TOTALS), index]))
    [alert] = wait(alert_store.latest(5))
    found = wait(report(alert))
    assert (found.audience, found.accepted, found.expired, found.p50_ms, found.settled) == (
        10,
        7,
        1,
        120,
        True,
    )


def test_a_stored_removal_still_holds_and_can_be_taken_back(wait, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 1.7e9 + 60)
    lists = [Row(name, "uk\napns", b"") for name in ("topics", "imported")]
    wait(
        subscriber_table.put(
            [*lists, Row("3/apns/uk", TOKEN_HASH, IMPORTED), Row("3/apns/", TOKEN_HASH, REMOVAL)]
        )
    )
    assert wait(subscriber_store.topics(imported=True)) == {"uk": ["apns"]}
    assert wait(subscriber_store.sizes()) == {"uk": {"apns": 0}}
    assert wait(subscriber_store.restore(0)) == 1
    assert wait(subscriber_store.sizes()) == {"uk": {"apns": 1}}


def test_a_stored_device_still_has_its_topics(wait):
    wait(subscriber_table.put([Row("devices/ec/apns", TOKEN_HASH, DEVICE)]))
    [(device, _)] = wait(subscriber_store.find_devices([("apns", TOKEN_HASH)]))
    assert device == subscriber_store.Device(1.7e9, {"uk": 1.7e9})


def test_a_stored_receipt_is_not_counted_again(wait):
    wait(alert_table.put([Row("alert/cup", "alert", ALERT)]))
    claim, shard = Row("claims/cup/apns/ec", TOKEN_HASH, CLAIM), Row("tallies/cup", "cff0113eb009b89f", SHARD)
    wait(counters.table.put([claim, shard]))
    assert (
        wait(
            counters.Counter().count(
                wait(alert_store.get("cup")), {counters.Event(("apns", TOKEN_HASH)): True}
            )
        )
        == set()
    )


def test_a_stored_key_still_admits_its_holder(wait):
    wait(keys.table.put([Row("keys", "desk", KEY)]))
    key = keys.identify("fanline_sample", wait(keys.listed()))
    assert (key.name, key.topics, key.read_only) == ("desk", ["sport/*"], True)


def test_a_stored_story_still_names_its_alerts(wait):
    wait(
        alert_table.put(
            [Row("alert/next", "alert", ALERT.replace(b"cup", b"new")), Row("story/s", "alerts", STORY)]
        )
    )
    assert wait(alert_store.earlier_in_story("s", wait(alert_store.get("next")), join=True)) == {
        "cup": ["uk"]
    }


def test_a_stored_quota_still_makes_a_sender_wait(wait, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 1.7e9)
    wait(alert_table.put([Row("quota/fcm", "use", QUOTA)]))
    assert wait(quota.Quota(600_000, 60).reserve("fcm", 1, 10**6)) - 1.7e9 == pytest.approx(1.62, abs=0.01)


def test_a_stored_setting_still_counts_as_long_in_force(wait):
    wait(alert_table.put([Row("settings", "stale_after", STALE_AFTER)]))
    assert wait(staleness.delete_before(PushSettings(stale_after="1h"))) > 1.7e9


def test_a_stored_credential_is_still_shared(wait):
    wait(alert_table.put([Row("credential/name", "value", b"a.b.c")]))
    assert wait(connections._shared("name", 60, make=None)) == "a.b.c"


def test_a_stored_user_still_has_their_device_and_message(wait):
    ann = "ee9c1bb8484a225a68f0c667"
    wait(subscriber_table.put([Row("3/apns/@", TOKEN_HASH, BINDING), Row("users/ee", ann, USER)]))
    wait(message_store.table.put([Row(f"to/{ann}", "push", PUSH), Row(f"to/{ann}", "newest/0", NEWEST)]))
    found = wait(readers.look_up("ann"))
    assert [device.token for device in found.devices] == ["0a"]
    assert [(each.id, each.state) for each in found.messages] == [("m", "pending")]


def test_a_stored_alert_enters_its_summary_when_any_other_is_sent(wait, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 1.7e9 + 600)
    rows = [Row("alert/cup", "alert", ALERT), Row("alert/cup", "totals/apns", TOTALS)]
    rows.append(Row("by-time", "1700000000.000000/cup", b""))
    wait(alert_table.put([row._replace(expires=1.7e9 + KEEP) for row in rows]))
    wait(counters.table.put([Row("tallies/cup", "server", SHARD, "1", 1.7e9 + KEEP)]))
    other = alert_of(Draft(["uk"], "T", id="other"), PushSettings())
    other.plans = {"apns": ChannelPlan(1, 0)}
    wait(alert_store.create(other))
    slices["apns"].publish(Slice("other", "apns", 0, 0))
    app.run_until_idle()

    monkeypatch.setattr(clock, "now", lambda: 1.7e9 + 2 * KEEP)
    assert not wait(alert_store.find("cup"))
    cup, _ = wait(summary("2023-11")).alerts
    assert (cup.id, cup.within_deadline, cup.received_within_deadline) == ("cup", 6, 4)
