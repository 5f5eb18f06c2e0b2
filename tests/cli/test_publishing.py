import json

import pytest


@pytest.fixture(autouse=True)
def bags(project):
    project.write("""
        from dataclasses import dataclass

        @dataclass
        class Bag:
            id: str
            size: int = 0

        @app.worker(app.topic("bags", Bag))
        def take(bag):
            note("seen", ascii((bag.id, bag.size, current().burst.name)))
    """)


def test_a_file_saved_on_windows_is_published_and_a_stray_field_is_pointed_out(project):
    text = '\ufeff{"id": "é\u2028", "size": 1}\r\n\r\n{"id": "007", "sise": 2}'
    (project.folder / "bags.jsonl").write_bytes(text.encode())
    project.run("status", "app.py")  # Or publish would also say that it made the store.
    done = project.run("publish", "app.py", "bags", "bags.jsonl", "--burst", "b")
    assert done.stdout == "Published 2 to bags\n"
    assert done.stderr == 'warning: bags.jsonl line 3: Bag leaves out "sise"; did you mean "size"?\n'
    project.run("work", "app.py", "take", "--until-idle")
    assert project.notes("seen") == [ascii(("é\u2028", 1, "b")), ascii(("007", 0, "b"))]


def test_each_stray_field_is_pointed_out_once_however_deep(project):
    project.write("""
        from msgspec import Struct

        class Line(Struct):
            currency: str = "EUR"

        class Invoice(Struct):
            lines: list[Line]

        app.worker(app.topic("invoices", Invoice))(print)
    """)
    text = (
        '{"lines": [], "note": 1}\n{"lines": [{}, {"curency": "USD"}], "note": 2}\n{"lines": [], "x": 1e999}'
    )
    project.run("status", "app.py")  # Or publish would also say that it made the store.
    assert project.run("publish", "app.py", "invoices", "-", input=text).stderr.splitlines() == [
        'warning: standard input line 1: Invoice leaves out "note"; choose from lines',
        'warning: standard input line 2: Invoice leaves out "lines.curency"; did you mean "currency"?',
        'warning: standard input line 3: Invoice leaves out "x"; choose from lines',
    ]


def test_a_default_that_is_not_written_and_a_key_that_is_spelled_anew_are_no_strays(project):
    project.write("""
        from uuid import UUID
        from msgspec import Struct

        class Line(Struct, omit_defaults=True):
            count: int = 1
            parts: dict[UUID, int] | None = None

        app.worker(app.topic("lines", list[Line]))(print)
    """)
    text = json.dumps([{"count": 1, "parts": {"AB" * 16: 1}}, {"cuont": 5}, {"\nerror": 0}])
    project.run("status", "app.py")  # Or publish would also say that it made the store.
    said = project.run("publish", "app.py", "lines", "-", input=text).stderr.splitlines()
    assert [line.partition("leaves out ")[2] for line in said] == [
        '"cuont"; did you mean "count"?',
        '"\\nerror"; choose from count, parts',
    ]


def test_a_filter_sees_the_defaults_that_a_line_leaves_out(project):
    project.write("""
        from dataclasses import dataclass

        @dataclass(frozen=True)
        class Line:
            currency: str = "EUR"

        @dataclass
        class Invoice:
            lines: list[Line]
            paid: bool = False

        app.worker(app.topic("invoices", Invoice), where={"paid": False, "lines": {"currency": "EUR"}})(print)
    """)
    project.publish("invoices", [{"lines": [{}]}])
    assert project.json("status", "app.py")[0]["waiting"] == 1


def test_a_bad_line_is_named_by_its_number_and_nothing_is_published(project):
    said = project.error("publish", "app.py", "bags", "-", input='{"id": "a"}\n' * 1500 + '{"id": 1}\n')
    assert "standard input line 1501: not a valid Bag: Expected `str`, got `int` - at `$.id`" in said
    project.publish("bags", [{"id": "a"}], "--delay", "1h")
    [queue] = project.json("status", "app.py")
    assert (queue["waiting"], queue["delayed"]) == (0, 1)


def test_json_that_is_not_one_message_to_a_line_is_explained(project):
    said = project.error("publish", "app.py", "bags", "-", input='[\n{"id": "a"}\n]')
    assert "each line is one whole message" in said


def test_a_delay_that_is_no_time_is_a_wrong_command_line(project):
    said = project.run("publish", "app.py", "bags", "-", "--delay", "soon", code=2).stderr
    assert said.startswith("error: --delay: 'soon' is not a time")


def test_a_validator_converts_a_line_once(project):
    project.write("""
        from pydantic import AfterValidator, BaseModel
        from typing import Annotated

        class Price(BaseModel):
            cents: Annotated[int, AfterValidator(lambda pounds: pounds * 100)]

        @app.worker(app.topic("prices", Price))
        def charge(price):
            note("cents", str(price.cents))
    """)
    project.run("publish", "app.py", "prices", "-", input='{"cents": 5}')
    project.run("work", "app.py", "charge", "--until-idle")
    assert project.notes("cents") == ["500"]


def test_a_message_in_place_of_the_file_is_a_wrong_command_line(project):
    said = project.error("publish", "app.py", "bags", '{"id": "' + "日" * 99 + '"}', code=2)
    assert "echo 'JSON' | fanline publish app.py bags -" in said
