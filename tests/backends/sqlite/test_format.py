"""Stores that earlier releases wrote. A sample is never changed: a new format adds one, with `write_sample`."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fanline import App, Reject, Row, clock, current
from fanline.admin import Admin
from fanline.backends.sqlite.schema import MIGRATIONS

SAMPLES = sorted(Path(__file__).parent.glob("format-*.sql"))
THEN = 1_800_000_000.0
LONG = "compressed " * 20_000


def sample_app(folder, seen):
    app = App("sample", url=str(folder))
    jobs, parts = app.topic("jobs"), app.topic("parts")
    events = app.topic("events", order_by="key")

    @app.worker(jobs, idempotent=True, deadline="90% in 2m")
    def take(job):
        if job == "bad":
            return Reject("it is bad")  # Not raised, so that the sample holds no traceback.
        return seen.append(job)

    app.worker(events, name="follow", where={"key": "k"})(lambda event: seen.append(f"event {event['n']}"))

    @app.join(parts, key="key", member="n", expect={1, 2})
    def gather(members):
        seen.append(f"{members[0]['key']} {len(members)} {current().burst.name}")

    return app, jobs, parts, events


def write_sample(folder):
    app, jobs, parts, events = sample_app(folder, [])
    with app.burst("nightly"):
        jobs.publish_many([jobs.message("done", id="done"), "bad"])
        parts.publish_many({"key": key, "n": n} for key, n in [("open", 1), ("shut", 1), ("shut", 2)])
        app.run_until_idle()
        jobs.publish_many(["waiting", LONG, jobs.message("delayed", delay="1h")])
    events.publish_many({"key": "k", "n": n} for n in (1, 2))
    app.wait(app.table("mine").put([Row("p", "s", b"value", "v")]))
    app.close()
    with closing(sqlite3.connect(Path(folder, "sample.db"))) as db:
        return "\n".join([*db.iterdump(), f"PRAGMA user_version = {len(MIGRATIONS)};\n"])


def restore(folder, sample):
    with closing(sqlite3.connect(folder / "sample.db")) as db:
        db.executescript(sample)


def test_the_present_format_has_a_sample():
    assert len(SAMPLES) == len(MIGRATIONS)


@pytest.mark.parametrize("sample", [*SAMPLES, None], ids=lambda path: path.name if path else "written now")
def test_a_stored_pipeline_carries_on_where_it_stopped(tmp_path, monkeypatch, sample):
    monkeypatch.setattr(clock, "now", lambda: THEN)
    restore(tmp_path, sample.read_text() if sample else write_sample(tmp_path / "fresh"))
    monkeypatch.setattr(clock, "now", lambda: THEN + 3601)
    app, jobs, parts, _ = sample_app(tmp_path, seen := [])
    jobs.publish("repeated", id="done")
    parts.publish_many([{"key": "open", "n": 2}, {"key": "shut", "n": 2}])
    app.run_until_idle()
    assert sorted(seen) == [LONG, "delayed", "event 1", "event 2", "open 2 nightly", "waiting"]
    [dead] = app.client.call(lambda store: anext(store.broker.dead("take")))
    assert (dead.reason, json.loads(dead.delivery.envelope.body)) == ("it is bad", "bad")
    report = Admin(app).reports(burst="nightly")[0]
    assert (report.messages, report.done, report.dead, report.within_deadline) == (5, 4, 1, 1)
    assert app.wait(app.table("mine").get([("p", "s")])) == [Row("p", "s", b"value", "v")]
    app.close()


def test_a_stored_payload_in_a_file_still_arrives(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: THEN + 1)
    sample = json.loads(Path(__file__).with_name("blob-1.json").read_text())
    restore(tmp_path, "\n".join([SAMPLES[0].read_text(), *sample["sql"]]))
    (file := tmp_path / sample["file"]).parent.mkdir()
    file.write_bytes(bytes.fromhex(sample["hex"]))
    app, *_ = sample_app(tmp_path, seen := [])
    app.run_until_idle()
    app.close()
    assert "kept in a file" in seen and not file.exists()


def test_a_join_of_two_topics_knows_repeats_of_members_that_were_filed_by_id_alone(tmp_path):
    def declare(*names):
        app = App("sample", url=str(tmp_path))
        topics = [app.topic(name) for name in names]
        app.join(*topics, key="key", expect=2, name="gather")(
            lambda members: seen.append([member["text"] for member in members])
        )
        return app, topics[0]

    seen = []
    app, left = declare("left")
    for key, id in [("shut", "a"), ("shut", "b"), ("open", "c")]:
        left.publish({"key": key, "text": id}, id=id)
    app.run_until_idle()
    app.close()
    with (
        closing(sqlite3.connect(tmp_path / "sample.db")) as db,
        db,
    ):  # As the first release left a closed key.
        assert db.execute("UPDATE rows SET value = x'' WHERE sort IN (?, ?)", ("m'a'", "m'b'")).rowcount == 2
    app, left = declare("left", "right")
    left.publish({"key": "shut", "text": "a"}, id="a")
    left.publish({"key": "open", "text": "c again"}, id="c")
    left.publish({"key": "open", "text": "d"}, id="d")
    app.run_until_idle()
    assert seen == [["a", "b"], ["c", "d"]]
    assert Admin(app).status()[0].dead == 0
    app.close()
