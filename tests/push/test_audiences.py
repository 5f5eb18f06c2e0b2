"""All of some topics and none of others, and a text for each language."""

import pytest

from fanline import MessageError
from fanline.push import Draft, Options, Text, settings, superseding
from fanline.push.alerts import slicing
from fanline.push.alerts.drafts import alert_of
from fanline.push.delivery import languages
from fanline.push.delivery.dead_tokens import judge
from fanline.push.sandbox import is_refused
from fanline.push.subscribers.subscriber_store import IMPORTED, value_of
from tests.support.push.sending import in_loop, provider, tokens
from tests.support.push.service import Server, make_key


def test_an_alert_goes_to_those_in_all_of_its_topics_and_none_that_it_leaves_out(newsroom):
    news, sport, muted = (
        set(newsroom.subscribe(count, topic, start, ["apns"]))
        for count, topic, start in ((60, "news", 0), (60, "sport", 20), (20, "muted", 50))
    )
    wanted, flags = (news & sport) - muted, ("--topic", "sport", "--match", "all", "--without", "Muted")
    assert newsroom.json(*newsroom.sending(*flags, "--dry-run"))[0]["audience"] == len(wanted) == 30
    assert "about 30 devices" in newsroom.send(*flags, "--story", "s").stdout
    newsroom.work()
    assert newsroom.received() == dict.fromkeys(wanted, 1)
    server = Server(newsroom, make_key(newsroom, "desk"))
    assert [server.receipt(number, newsroom.id).status for number in (25, 5, 55, 75)] == [200, 403, 403, 403]
    assert server.send(newsroom.id, "news", "sport", title="Title", body="Body", story="s").status == 409
    assert 'no topic "mute"' in server.send("slip", "news", without=["mute"]).body["error"]
    rest = {"topics": ["news"], "title": "T", "story": "s"}
    assert server.post("/alerts/dry-run", rest).body["subscribers"] == len(news - wanted)


def test_each_device_gets_the_text_nearest_to_its_locale(newsroom, sandbox):
    titles = {
        "en_GB": "British",
        "EN-us": "English",
        "en": "English",
        "pt": "Title",
        "fr-CA": "Français",
        "": "Title",
    }
    devices = {f"{n:064x}": each for n, each in enumerate([*titles] * 20)}
    rows = "".join(f"{token},apns,news,{locale}\n" for token, locale in devices.items())
    newsroom.run("push", "import", "-", input=f"token,platform,topic,locale\n{rows}")
    texts = {"en-gb": "British", "EN": "English", "fr": "Français", "pt_BR": "Brasileiro"}
    sandbox.change(fail=0.3)
    newsroom.send(
        "--wait", *(word for each in texts.items() for word in ("--translation", *each, "-3 today"))
    )
    shown = [(push.token, push.payload["aps"]["alert"]["title"]) for push in sandbox.sent(newsroom.id)]
    assert sorted(shown) == [(token, titles[locale]) for token, locale in devices.items()]
    assert newsroom.report()["translations"]["pt-br"] == {"title": "Brasileiro", "body": "-3 today"}
    refusal = newsroom.send("--translation", "de", "Titel", "ü" * 2500, id="long", code=2).stderr
    assert 'translation for "de"' in refusal and "the limit is 4,096" in refusal


@pytest.mark.parametrize(("refused", "halts"), [(1, False), (40, True)])
@in_loop
async def test_a_lone_speaker_of_a_language_who_is_refused_halts_nothing(sandbox, refused, halts):
    sandbox.change(refuse=0.5, refuse_reason="BadTopic")
    good, bad = ([each for each in tokens(200) if is_refused(each, 0.5) is how] for how in (False, True))
    locales = dict.fromkeys(good, "") | dict.fromkeys(bad[1:refused], "fr") | {bad[0]: "cy"}
    rows = [value_of(IMPORTED, 0, token, locale) for token, locale in locales.items()]
    draft = Draft(["uk"], "T", translations={"cy": Text("Newyddion"), "fr": Text("Nouvelles")})
    async with provider(sandbox, "apns") as apns:
        replies = await languages.send(apns, alert_of(draft, settings.PushSettings()), rows)
    found = judge(replies, rows, 0, lenient=False)
    assert (bool(found.halt), found.failed) == (halts, [] if halts else [len(good)])


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"without": ["UK"]}, "both sent to and left out"),
        ({"match": "most"}, "match should be"),
        ({"replaces": "other"}, "leave out topics"),
        ({"translations": {"en_GB": Text("a"), "en-gb": Text("b")}}, "two translations"),
        ({"translations": {"English": Text("a")}}, "not a language tag"),
        ({"translations": {"": Text("a")}}, "locale is empty"),
        ({"translations": {"fr": Text()}}, "needs a title or a body"),
        ({"title": "", "options": Options(badge=1), "translations": {"fr": Text("a")}}, "other languages"),
        ({"translations": {"fr": "Bonjour"}}, "a title and a body"),
    ],
)
def test_a_draft_that_makes_no_sense_is_refused(fields, error):
    with pytest.raises(MessageError, match=error):
        alert_of(Draft(["uk"], **{"title": "T"} | fields), settings.PushSettings())


def test_one_alert_covers_another_only_if_it_reaches_every_one_of_its_recipients():
    drafts = [
        Draft(list(topics), "T", match=match, without=list(without))
        for topics in ("a", "b", "ab", "abc")
        for match in ("any", "all")
        for without in ("", "d")
    ]
    alerts = [alert_of(draft, settings.PushSettings()) for draft in drafts]
    devices = [{topic for bit, topic in enumerate("abcd") if number >> bit & 1} for number in range(16)]
    for newer in alerts:
        for older in alerts:
            reached = all(
                newer.audience("apns").admits(d) for d in devices if older.audience("apns").admits(d)
            )
            assert superseding.covers(newer, older) == reached


@pytest.mark.parametrize("slices", [1, 3, 1053])
def test_the_parts_of_a_split_slice_hold_exactly_its_hashes_at_any_depth(slices):
    index = slices - 1
    for _ in range(4):
        lows, highs = zip(*(slicing.span(part, slices) for part in slicing.parts(index, slices)), strict=True)
        assert (lows[0], highs[-1]) == slicing.span(index, slices) and lows[1:] == highs[:-1]
        index = slicing.parts(index, slices)[5]
