"""The manual's manifests, with the test in the place of Kubernetes and KEDA."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from tests.support.commands import until
from tests.support.dashboard import Dashboard

PAGE = (Path(__file__).parents[2] / "docs/operations/kubernetes.md").read_text()
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for block in re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    for each in yaml.safe_load_all(block)
}
SOURCE = """
@app.worker(app.topic("scans", int), scale=(0, 8), deadline="90% in 1m")
def index(page):
    note("indexed", page)
"""


def spec(kind, name):
    return OBJECTS[kind, name]["spec"]


def commands(deployment):
    containers = spec("Deployment", deployment)["template"]["spec"]["containers"]
    assert all(each["envFrom"] == [{"secretRef": {"name": "fanline"}}] for each in containers)
    assert all(each["command"][0] == "fanline" for each in containers)
    return [each["command"][1:] for each in containers]


def test_keda_reads_a_size_that_rises_from_zero_with_no_pod_running(project, postgres_url):
    scaled = spec("ScaledObject", "index")
    [trigger], (scale, ui), [work] = (
        scaled["triggers"],
        commands("scaler"),
        commands(scaled["scaleTargetRef"]["name"]),
    )
    [token] = spec("TriggerAuthentication", trigger["authenticationRef"]["name"])["secretTargetRef"]
    metadata = trigger["metadata"]
    url = urlsplit(metadata["url"])
    name, namespace, _ = url.hostname.split(".")
    service = spec("Service", name)
    assert {each["metadata"]["namespace"] for each in OBJECTS.values()} == {namespace}
    assert service["selector"] == spec("Deployment", "scaler")["template"]["metadata"]["labels"]
    assert url.port == service["ports"][0]["port"] == int(ui[ui.index("--port") + 1])
    assert (metadata["authMode"], token["parameter"], metadata["targetValue"]) == ("bearer", "token", "1")

    project.write(SOURCE)
    project.env |= {"FANLINE_URL": postgres_url, "FANLINE_UI_KEY": "a-key-of-enough-characters"}
    on_loopback = [{"0.0.0.0": "127.0.0.1", str(url.port): "0"}.get(word, word) for word in ui]
    served = Dashboard(project, *on_loopback, key=project.env[token["key"]])

    def wanted():
        return (reply := served.get(url.path)).status == 200 and [reply.body[metadata["valueLocation"]]]

    assert served.get(url.path).status == 503
    scaler = project.start(*scale)
    assert until(wanted) == [0]
    project.run("publish", "app.py", "scans", "-", input="\n".join(map(str, range(500))))
    until(lambda: wanted() == [scaled["maxReplicaCount"]])
    project.start(*work)
    until(lambda: len(project.notes("indexed")) == 500)
    scaler.terminate()
    until(lambda: served.get(url.path).status == 503)


def test_scale_without_aws_says_what_to_do_instead(project):
    project.write(SOURCE)
    assert "add --advise for Kubernetes" in project.error("scale", "app.py")
