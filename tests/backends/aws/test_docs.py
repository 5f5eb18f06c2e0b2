import json
import re
from pathlib import Path

from fanline.backends.aws.broker import wire

PAGE = (Path(__file__).parents[3] / "docs/backends/external-producers.md").read_text()


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_an_app_with_existing_topics_runs_in_a_folder(project):
    (project.folder / "app.py").write_text(block("python"))
    project.publish("legacy", [{"id": "order-1"}])
    assert project.run("work", "app.py", "bill", "--until-idle").stdout == "order-1\n"


def test_the_documented_attribute_is_read_whole_or_with_only_its_required_fields():
    for attribute in (block("json"), json.dumps(json.loads(block("json"))[:4])):
        message = wire.Incoming("m", "h", "{}", wire.System(), {wire.META: wire.Attribute(attribute)})
        envelope, _ = wire.read(message, wire.Origins())
        assert (envelope.id, envelope.topic, envelope.published) == ("id", "bags", 1798941780.5)
