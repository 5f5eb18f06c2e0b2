import gzip
import io
import json
from datetime import UTC, datetime

import pytest

from fanline import MessageError
from fanline.push.subscribers.subscriber_files import Reading, Subscriber, subscribers, topic_cell, user_cell

HEADER = "token,platform,topic"


def read(text, reading=None, **defaults):
    return list(subscribers(io.StringIO(text, newline=""), "list.csv", defaults, reading))


def days(*dates, **options):
    rows = read(f"{HEADER},registered\n" + "".join(f'0a,apns,uk,"{d}"\n' for d in dates), Reading(**options))
    return sorted(f"{datetime.fromtimestamp(row.registered, UTC):%Y-%m-%d}" for row in rows)


def test_dates_are_refused_only_where_the_whole_file_leaves_them_ambiguous():
    assert days("3 Nov 2025", "Nov 3, 2025 4:05 PM", "24.12.2025") == ["2025-11-03"] * 2 + ["2025-12-24"]
    assert days("03/04/2025", "24/12/2025") == ["2025-04-03", "2025-12-24"]
    assert days("03/04/25 10:00", "12/24/25") == ["2025-03-04", "2025-12-24"]
    assert days("03/04/2025", dates="month-first") == ["2025-03-04"]
    for dates in (["03/04/2025"], ["03/04/2025", "24/12/2025", "12/24/2025"]):
        with pytest.raises(MessageError, match=r"line 2: .* pass --dates"):
            days(*dates, skip_bad=True)
    with pytest.raises(MessageError, match="is not epoch seconds or a date"):
        days("Nov 2025")


@pytest.mark.parametrize(
    ("column", "out", "kept"),
    [("active", "f", "t"), ("invalid_identifier", "t", "f"), ("Opted Out", "YES", "")],
)
def test_a_column_that_says_no_is_obeyed_or_named(column, out, kept):
    rows = read(f"{HEADER},{column}\n0a,apns,uk,{out}\n0b,apns,uk,{kept}\n")
    assert [row.token for row in rows] == [b"0b"]
    with pytest.raises(MessageError, match=f'{column} "maybe"'):
        read(f"{HEADER},{column}\n0a,apns,uk,maybe\n")


@pytest.mark.parametrize("cell", ["uk,sport", "UK; sport", "{uk,sport}", '[""uk"", ""sport""]'])
def test_a_cell_may_list_topics(cell):
    assert [row.topic for row in read(f'{HEADER}\n0a,apns,"{cell}"\n')] == ["uk", "sport"]


def test_an_exported_topic_keeps_its_comma():
    assert [row.topic for row in read("0a", platform="apns", topic=topic_cell("a,b"))] == ["a,b"]


def test_a_users_id_survives_an_export_and_floating_point():
    def users(*cells):
        return [row.user for row in read(f"{HEADER},user\n" + "".join(f"0a,apns,uk,{c}\n" for c in cells))]

    ids = ["=1+1", "+447700900123", "'quoted", "7.0", "None", "007"]
    assert users(*map(user_cell, ids)) == ids
    assert user_cell(ids[0]) == "'=1+1"
    assert users("1207.0", " ") == ["1207", ""]
    with pytest.raises(MessageError, match="rounded by a spreadsheet"):
        users("1.23457E+11")


def test_djangos_tables_and_dumps_are_read_as_they_come():
    columns = "id,name,active,date_created,device_id,registration_id,user_id,application_id"
    [apple] = read(f"{columns}\n1,,t,2020-01-01,,0A,7,\n2,,f,2020-01-01,,0b,,\n", topic="uk")
    assert apple == Subscriber(b"0a", "apns", "uk", None, "", "7")
    [android] = read(f"{columns},cloud_message_type\n1,,1,,,Tok,NULL,NULL,FCM\n", topic="uk")
    assert android == Subscriber(b"Tok", "fcm", "uk", None, "", "")
    fields = {"active": True, "user": 7, "registration_id": "0a"}
    dump = [
        {"model": f"push_notifications.{m}", "pk": 1, "fields": fields} for m in ("wnsdevice", "apnsdevice")
    ]
    assert read(json.dumps(dump), topic="uk") == [apple]


def test_a_browser_that_django_knows_by_its_id_gets_its_endpoint(sandbox):
    keys = json.loads(sandbox.subscriptions([1])[0])["keys"]
    [row] = read(
        f"registration_id,p256dh,auth,browser\nabc,{keys['p256dh']},{keys['auth']},CHROME\n", topic="uk"
    )
    assert json.loads(row.token) == {"endpoint": "https://fcm.googleapis.com/fcm/send/abc", "keys": keys}


def test_onesignals_export_is_checked_imported_and_its_topic_deleted(newsroom):
    browser = json.loads(newsroom.sandbox.subscriptions([1])[0])
    keys = browser["keys"]
    text = (
        "id,identifier,language,device_type,last_active,invalid_identifier,external_user_id,web_auth,web_p256\n"
        "1,0a,de,0,1756800000,f,ann,,\n2,Tok,en,1,1756800000,t,,,\n3,a@example.org,en,11,,f,,,\n4,,en,0,,f,,,\n"
        f"5,{browser['endpoint']},en,5,,f,,{keys['auth']},{keys['p256dh']}\n6,not hex,en,0,,f,,,\n"
    )
    (newsroom.folder / "all.csv.gz").write_bytes(gzip.compress(text.encode()))
    command = "push", "import", "all.csv.gz", "--topic", "uk", "--skip-bad"
    assert "Would import 2 rows" in newsroom.run(*command, "--dry-run").stdout
    done = newsroom.run(*command)
    assert "2 were new" in done.stdout
    assert "Left out 1 where invalid_identifier is t" in done.stdout
    assert "line 7" in done.stderr
    assert "0a,apns,uk,,2025-09-02T08:00:00+00:00,de,ann" in newsroom.run("push", "export").stdout
    assert "Deleted 1 topic, with 2" in newsroom.run("push", "topics", "--delete", "u*").stdout


def test_columns_can_be_mapped_and_ignored():
    reading = Reading({"token": "Gerät", "topic": "desk", "active": ""})
    assert read("Gerät;desk;active\n0a;uk;f\n", reading, platform="apns") == [
        Subscriber(b"0a", "apns", "uk", None, "", "")
    ]
    with pytest.raises(MessageError, match='no "desk" column, which --map names'):
        read("Gerät;topic\n", reading, platform="apns")
