"""What releases have stored still opens, under the keys that they gave it."""

import importlib
import pkgutil
from contextlib import suppress

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from fanline import Row, clock, push
from fanline.push import Draft, app, report, summary, superseding
from fanline.push.alerts import alert_store
from fanline.push.alerts.drafts import alert_of
from fanline.push.alerts.lifecycle import ChannelPlan, Stop
from fanline.push.api import keys
from fanline.push.delivery import connections, quota, recipients, records
from fanline.push.delivery.setbacks import Setback
from fanline.push.people import message_store, readers
from fanline.push.providers.credentials.sealing import sealed
from fanline.push.receipts import counters
from fanline.push.sandbox.state import State
from fanline.push.settings import KEEP, PushSettings
from fanline.push.subscribers import endpoints, staleness, subscriber_store, users
from fanline.push.subscribers.subscriber_store import HASH_SPACE, Audience
from fanline.push.topology import PushKey, Slice, alert_table, messages, scheduled, slices, subscriber_table
from tests.support.push import stored_rows
from tests.support.push.stored_rows import (
    ALERT,
    BINDING,
    BROWSER,
    CLAIM,
    CORRECTION,
    DEVICE,
    ENTRY,
    FULL_RECORD,
    FULL_TOTALS,
    IMPORT_TIME,
    IMPORTED,
    KEY,
    NEWEST,
    PUSH,
    QUOTA,
    QUOTA_WITH_EXPRESS,
    RECORD,
    REMOVAL,
    SEALED,
    SENT_LIST,
    SHARD,
    SHARD_WITH_OPENS,
    STALE_AFTER,
    STORY,
    SUBSCRIBER,
    TOKEN_HASH,
    TOTALS,
    UNREGISTRATION,
    USER,
    WITH_LOCALE,
)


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


def test_every_versioned_row_has_a_sample_that_is_written_just_so_today():
    for module in pkgutil.walk_packages(push.__path__, "fanline.push."):
        importlib.import_module(module.name)
    kinds = {
        kind
        for kind in msgspec.Struct.__subclasses__()
        if kind.__module__.startswith("fanline.push.") and isinstance(kind.__struct_config__.tag, int)
    }
    sampled = set()
    for sample in (value for value in vars(stored_rows).values() if isinstance(value, bytes)):
        for kind in kinds:
            with suppress(msgspec.DecodeError):
                if msgspec.msgpack.encode(msgspec.msgpack.decode(sample, type=kind)) == sample:
                    sampled.add(kind)
    assert alert_store.Alert in kinds and kinds - sampled == set()


@pytest.fixture
def correction(wait):
    wait(alert_table.put([Row("alert/fix", "alert", CORRECTION)]))
    return wait(alert_store.get("fix"))


def test_a_stored_correction_keeps_its_audience_languages_options_and_history(correction):
    assert correction.audience("apns") == Audience("apns", ["uk", "us"], ["quiet", "eu"], 1.6e9, 1.5e9, True)
    assert (correction.replaces, correction.original, correction.cut_short) == ("second", "first", ["early"])
    assert (correction.sent_by, correction.withdrawn) == ("key desk", 1.7e9 + 20)
    welsh = correction.in_locale("cy")
    assert (welsh.title, welsh.collapse_id, welsh.as_of) == ("Teitl", "score", 1.7e9)
    assert (welsh.options.apns, welsh.options.android, welsh.options.web) == (
        {"aps": {"category": "STORY"}},
        {"data_only": True},
        {"silent": True},
    )
    stop = Stop(since=1.7e9 + 2, until=1.7e9 + 5, why="a bad key", is_hold=False)
    assert (correction.plans["apns"].since, correction.plans["apns"].stops) == (1.7e9 + 9, (stop,))


def test_a_stored_records_later_fields_keep_their_meanings(wait):
    wait(alert_table.put([Row("records/apns/fix", "0", FULL_RECORD)]))
    found = wait(records.find("fix", "apns", 0))
    assert (found.pending, len(found.unreached()), found.sent_version) == (2, 3, "v1")
    assert (found.waits, found.split, found.held) == ({"": 1.7e9 + 9}, 0, 1)
    assert (found.maybe_reached, found.maybe_superseded) == (11, 12)
    times = {"first": 1.7e9 + 1, "last": 1.7e9 + 8, "until": 1.7e9 + 9, "waited": 1.5}
    assert found.setbacks == {"outage": Setback(recipients=10, details=("Shutdown",), **times)}


def test_stored_totals_still_give_their_causes_and_stored_opens_are_not_counted_again(wait, correction):
    wait(alert_table.put([Row("alert/fix", "totals/apns", FULL_TOTALS)]))
    shard = Row("tallies/fix\n1700000000.000000", "cff0113eb009b89f", SHARD_WITH_OPENS)
    wait(counters.table.put([shard, Row("opens/fix/apns/ec", TOKEN_HASH, CLAIM)]))
    opened = counters.Event(("apns", TOKEN_HASH), opened=True)
    assert wait(counters.Counter().count(correction, {opened: True})) == set()
    found = wait(report(correction))
    assert (found.audience, found.may_have_got_it, found.received, found.opened) == (29, 11, 5, 3)
    assert "outage" in [cause.kind for cause in found.causes]


def test_a_stored_sent_list_still_names_its_recipients(wait, correction):
    wait(alert_table.put([Row("sent/0/apns/fix", "list", SENT_LIST)]))
    assert wait(recipients.were_sent(correction, "apns", [TOKEN_HASH, "f" * 24])) == {TOKEN_HASH}


def test_an_alert_stored_under_its_collapse_id_still_makes_way(wait, correction):
    wait(alert_table.put([Row("collapse/score", "fix", b"")]))
    newer = alert_of(Draft(["uk"], "T", id="next", options=push.Options(collapse="score")), PushSettings())
    wait(superseding.make_way(newer))
    assert "next" in wait(alert_store.get("fix")).superseded_by


def test_a_stored_quota_still_knows_what_went_ahead_of_its_turn(wait):
    wait(alert_table.put([Row("quota/fcm", "use", QUOTA_WITH_EXPRESS)]))
    assert wait(quota.current("fcm")) == quota.Use(
        free=1.7e9 + 3, level=0.5, express=1.7e9 + 1, ahead=7, repaid=1.7e9 + 2
    )


def test_a_stored_summary_is_still_read_and_is_not_made_again(wait):
    rows = [Row("alert/cup", "alert", ALERT), Row("by-time", "1700000000.000000/cup", b"")]
    rows += [Row("format", "summaries", b""), Row("summaries/2023-11", "1700000000.000000/gone", ENTRY)]
    wait(alert_table.put(rows))
    wait(counters.table.put([Row("tallies/gone\n1700000000.000000", "server", SHARD_WITH_OPENS)]))
    [found] = wait(summary("2023-11")).alerts
    assert (found.id, found.sent_by, found.live, found.within_deadline) == ("gone", "key desk", 10, 9)
    assert (found.verdict, found.verdict_by_receipt) == ("met", "missed")


def test_a_stored_sealed_credential_still_opens_with_its_key(wait):
    wait(alert_table.put([Row("credential/sealed/name", "value", SEALED)]))
    shared = sealed(connections._shared, ec.derive_private_key(1, ec.SECP256R1()))
    assert wait(shared("name", 60, None)) == "a.b.c"


def test_a_stored_subscriber_keeps_its_locale_and_its_unlisted_topic(wait):
    rows = [Row("3/apns/uk", TOKEN_HASH, WITH_LOCALE), Row("unlisted", "uk\napns", b"")]
    wait(subscriber_table.put([*rows, Row("imported", "uk\napns", IMPORT_TIME)]))
    [device] = wait(readers.look_up([("apns", TOKEN_HASH)])).devices
    assert (device.token, device.locale, device.topics) == ("0a", "pt-br", ["uk"])
    assert wait(subscriber_store.topics(unlisted=True)) == {"uk": ["apns"]}
    assert wait(subscriber_store.imports()) == {"apns": {"uk": 1.7e9}}


def test_a_stored_unregistration_still_holds_and_is_not_taken_back(wait, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: 1.7e9 + 60)
    rows = [Row("3/apns/uk", TOKEN_HASH, SUBSCRIBER), Row("3/apns/", TOKEN_HASH, UNREGISTRATION)]
    wait(subscriber_table.put([*rows, Row("topics", "uk\napns", b"")]))
    assert (wait(subscriber_store.restore(0)), wait(subscriber_store.sizes())) == (0, {"uk": {"apns": 0}})


def test_a_stored_unbinding_still_keeps_a_file_from_binding_the_device(wait):
    wait(subscriber_table.put([Row("3/apns/@", TOKEN_HASH, b"")]))
    wait(users.bind_imported([("apns", b"0a", "ann")]))
    assert wait(users.bindings([("apns", TOKEN_HASH)])) == [None]


def test_a_stored_browser_is_still_found_by_its_endpoint_and_no_row_is_filed_again(wait):
    misfiled = Row("3/web/uk", "f" * 24, BROWSER)
    rows = [Row("3/web/uk", "f3e991d022a85a5d290a20aa", BROWSER), misfiled, Row("topics", "uk\nweb", b"")]
    wait(subscriber_table.put([*rows, Row("format", "web by endpoint", b"")]))
    wait(endpoints.upgrade())
    with_new_keys = b'{"endpoint":"https://push.example/one","keys":{"p256dh":"x","auth":"y"}}'
    found = wait(subscriber_store.read(Audience("web", ["uk"]), 0, HASH_SPACE))
    assert found.keys() == {subscriber_store.hash_of(with_new_keys), misfiled.sort}


def test_a_stored_newest_message_still_ends_an_older_one_with_its_collapse_id(wait):
    older = msgspec.msgpack.decode(PUSH, type=message_store.Push)
    older.created -= 1
    older.notification = msgspec.structs.replace(older.notification, options=push.Options(collapse="score"))
    wait(
        message_store.table.put(
            [Row("to/ee9c1bb8484a225a68f0c667", "newest/838291439bbcc4136782da12cc79bc4d", NEWEST)]
        )
    )
    key = PushKey("ee9c1bb8484a225a68f0c667", "push")
    assert wait(message_store.superseded({key: older})) == {key}


@pytest.mark.parametrize(
    ("topic", "body", "value"),
    [
        (slices["apns"], b'{"alert":"a","channel":"apns","index":1,"epoch":2}', Slice("a", "apns", 1, 2)),
        (
            slices["web"],
            b'{"alert":"a","channel":"web","index":1,"epoch":2,"original":"b"}',
            Slice("a", "web", 1, 2, "b"),
        ),
        (messages["apns"], b'["ee","push"]', PushKey(recipient="ee", name="push")),
        (scheduled, b'"cup"', "cup"),
    ],
)
def test_a_queued_message_is_still_written_and_read_the_same(topic, body, value):
    assert (topic.codec.encode(value), topic.codec.decode(body)) == (body, value)


def test_a_sandboxs_folder_is_still_read(tmp_path):
    (tmp_path / "sandbox.json").write_text(
        '{"apns_public_key":"a","google_public_key":"g","vapid_public_key":"v","browser_key":"1f",'
        '"secret":"s","ports":{"apns":4000},"fcm_quota":60,"version":2}'
    )
    state = State.read(tmp_path)
    assert (state.ports, state.fcm_quota, state.browser_key) == ({"apns": 4000}, 60, "1f")
