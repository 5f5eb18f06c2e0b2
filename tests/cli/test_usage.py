import json
import os
import socket
import sys

import pytest

from tests.support.emulators import aws_environment

MAIN = "from fanline.cli import main; main()"
NO_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys(['boto3', 'botocore', 'fastapi'])); {MAIN}"


def test_a_mistyped_command_is_corrected_even_with_no_extras_installed(project):
    said = project.python("-c", NO_EXTRAS, "stauts", "app.py", code=2).stderr
    assert said == 'error: there is no command "stauts"; did you mean "status"?\nSee `fanline --help`.\n'


def test_a_missing_extra_is_installed_with_this_interpreter_and_no_other(project):
    said = project.python("-c", NO_EXTRAS, "push", "serve", code=1).stderr
    assert said.startswith("error: this needs fastapi: run ") and os.path.normpath(sys.executable) in said
    assert said.endswith(' -m pip install "fanline[web]"\n')


def test_help_describes_the_command_in_full_and_its_shared_parameters(project):
    said = project.run("publish", "--help").stdout
    assert said.startswith("Usage: fanline publish") and "Every line is checked" in said
    assert "A file or a module" in said


@pytest.mark.parametrize(
    "command", ["publish app.py jobs -", "status app.py --json", "work app.py take --until-idle"]
)
def test_everyday_commands_start_without_what_they_do_not_use(project, command):
    project.write('app.worker(app.topic("jobs"), name="take")(print)')
    timings = project.python("-X", "importtime", "-m", "fanline", *command.split()).stderr
    imported = {line.rpartition(" ")[2] for line in timings.splitlines()}
    assert "fanline.app" in imported
    assert not imported & {"rich", "importlib.metadata", "botocore", "fanline.scaling.supervisor"}


WRONG_LINES = {
    "status absent.py": "there is no file absent.py",
    "status absent": 'there is no module "absent"',
    "status app.py:other": "has no App called other",
    "publish app.py job -": 'no topic "job"; did you mean "jobs"?',
    "publish app.py jobs absent.jsonl": "cannot read absent.jsonl",
    "publish app.py jobs /dev/null --burst ''": "a burst's name is",
    "run app.py --only tak": 'no worker "tak"',
    "work app.py take tak": 'no worker "tak"',
    "warm app.py --for 1m --worker tak": 'no worker "tak"',
    "health app.py tak": 'no worker "tak"',
    "serve app.py": "no HTTP service",
    "ui app.py --host é..b": "cannot listen on",
    "plan --burst 1 --rate 1/s --html absent/plan.html": "there is no folder absent",
    "joins app.py --worker take": 'there is no join "take"',
    "jobs app.py tak": 'no worker "tak" keeps results',
    "jobs app.py take --state lost": 'a job is never "lost"',
    "dead app.py --worker tak": 'no worker or queue "tak"',
    "dead app.py --group 1": "12 hex digits",
    "queue app.py drop take --yes": "still has its worker",
    "queue app.py move take --to tak": 'no worker "tak"',
    "schema app.py --role ''": "--role is empty",
    "bundle app.py absent/code.zip": "there is no folder absent",
    "bundle app.py app.py": "app.py is a file",
    "items gc things --grace soon": "--grace: 'soon' is not a time",
    "items gc things --bucket s3://b/c": "is not a bucket's name",
    "items gc 'my things'": "is not a table's name",
    "items bench --file absent": "--file absent: No such file",
    "items bench --out app.py/charts": "app.py is a file",
    "push import absent.csv": "cannot read absent.csv",
    "push import app.py --app 'a b'": "--app: ",
    "push export --topic uk": 'there is no topic "uk"',
    "push topics --delete uk": 'there is no topic "uk"',
    "push vapid absent/key.pem": "there is no folder absent",
    "push sandbox --folder app.py": "app.py is a file",
}
EACH_LINE = """
import contextlib, io, json, shlex, sys
from fanline.cli import main

ended = {}
for line in sys.argv[1:]:
    sys.argv, code = ["fanline", *shlex.split(line)], 0
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main()
        except SystemExit as exit:
            code = exit.code
    ended[line] = code, said.getvalue()
print(json.dumps(ended))
"""


def test_a_wrong_command_line_exits_with_2_and_names_the_cause(project):
    project.write('app.worker(app.topic("jobs"), name="take", result="1d")(lambda job: job)')
    with socket.socket() as nowhere:
        nowhere.bind(("127.0.0.1", 0))
        project.env |= aws_environment(f"http://127.0.0.1:{nowhere.getsockname()[1]}")
        ended = json.loads(project.python("-c", EACH_LINE, *WRONG_LINES).stdout)
    found = {
        line: (code, cause if (cause := WRONG_LINES[line]) in said else said)
        for line, (code, said) in ended.items()
    }
    assert found == {line: (2, cause) for line, cause in WRONG_LINES.items()}


def test_reloading_does_not_hide_a_wrong_command_line(project):
    assert "there is no file absent.py" in project.error("run", "absent.py", "--reload", code=2)
