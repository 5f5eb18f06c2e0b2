import asyncio
import re
from pathlib import Path

import pytest

from fanline import ConfigError, Reject
from fanline.admin import Admin, OpenKey

PAGE = (Path(__file__).parents[2] / "docs/operations/admin.md").read_text()


@pytest.fixture
def admin(app):
    app.worker(jobs := app.topic("jobs"), name="take")(lambda job: Reject("no"))
    jobs.publish_many([jobs.message(id, id=id) for id in ("order-123", "order-1234")])
    app.run_until_idle()
    return Admin(app)


def test_the_examples_of_its_page_run(project):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    assert "went to dead letters" in project.python("-c", "\n".join(blocks)).stderr


def test_every_method_has_an_async_form():
    methods = {name for name in vars(Admin) if not name.startswith("_")}
    plain = {name for name in methods if not name.startswith("a")}
    assert plain and methods - plain == {f"a{name}" for name in plain}


@pytest.mark.parametrize(
    "mistake", [{"workers": "x"}, {"worker": ""}, {"error": ""}, {"ids": "abc"}, {"since": "?"}, {"limit": 0}]
)
def test_a_mistaken_selection_is_refused_and_purges_nothing(admin, mistake):
    with pytest.raises(ConfigError, match=next(iter(mistake))):
        admin.purge(**mistake)
    assert len(admin.dead_refs()) == 2


def test_no_ids_select_nothing_and_among_takes_only_its_own(admin):
    assert admin.purge(ids=[]) == {}
    assert asyncio.run(
        admin.apurge(among=admin.dead_refs(ids=["order-123"]) - admin.dead_refs(ids=["order-1234"]))
    ) == {"take": 1}
    assert [letter.message for letter in admin.dead_letters()] == ["order-1234"]


def test_an_open_key_names_who_is_missing(app, pipeline):
    parts = app.topic("parts")
    app.join(parts, key="k", member="m", expect={"a", "b"}, timeout="1h", name="gather")(print)
    run = pipeline(app)
    parts.publish({"k": "bag", "m": "a"})
    run.run()
    assert Admin(app).open_joins().items == [OpenKey("gather", "bag", run.now + 3600, 2, 1, ["b"], ["a"])]
