"""Wrong command lines, in this process, since none of them gets as far as a store."""

import shlex
from pathlib import Path

import pytest

from fanline.cli import main
from tests.support.push.interrupting import push_store  # noqa: F401

SEND = "push send --topic uk --title T"


@pytest.fixture
def fanline(push_store, monkeypatch, capsys):  # noqa: F811
    def run(line):
        monkeypatch.setattr("sys.argv", ["fanline", *shlex.split(line)])
        monkeypatch.setattr("fanline.cli.gc_tuning.tune", lambda: None)
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"{SEND} --body --dry-run", "--body needs a value before --dry-run"),
        (f"{SEND} --body --at=2099-01-01", "write --body=--at=2099-01-01"),
        (f"{SEND} --body --dryrun", "--body needs a value"),
        (f"{SEND} --body -h", "--body needs a value"),
        (f"{SEND} --translation cy T --dry-run", "--translation needs 3 values before --dry-run"),
        ("push send --body --version", "--body needs a value before --version"),
        ("push erase --user --help", "--user needs a value"),
        (f"{SEND} news", '"news" is one word too many'),
        (f"{SEND} --replaces a", "a correction goes to"),
        (f"{SEND} --without uk", "both sent to and left out"),
        (f"{SEND} --background --badge 1", "takes no badge"),
        (f"{SEND} --platform apns", "only with --test-token"),
        (f"{SEND} --options '{{a}}'", "--options should be"),
        ("push send --title T", "give --topic"),
        ("push send --title T --test-token zz --platform apns", "token"),
        ("push lookup", "either --user or --token"),
        ("push erase --user ''", "--user: "),
        ("push summary January", "not a month"),
        ("push import a.csv --map token", "FIELD=COLUMN"),
        ("push import a.csv --platform iso", '"iso"'),
        ("push export --topic !", "--topic: "),
        ("push topics --delete !", "--delete: "),
        ("push keys create 'a b'", "a key's name"),
        ("push sandbox --dead 5", "not from 0 to 1"),
        ("push serve --port 99999", "65535"),
        ("publish fanline.push scheduled '{\"a\": 1}'", "FILE is not the message"),
    ],
)
def test_a_wrong_command_line_exits_with_2_and_does_nothing(fanline, line, said):
    code, printed, error = fanline(line)
    assert (code, printed) == (2, "")
    assert said in error
    assert not Path("store").exists()


@pytest.mark.parametrize("text", ["--body=--version", "--body '-5% today'", "--body '--- live ---'"])
def test_text_may_start_with_a_hyphen(fanline, text):
    code, _, error = fanline(f"{SEND} {text} --dry-run")
    assert code == 2 and 'there is no topic "uk"' in error
