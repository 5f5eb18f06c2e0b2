"""Starting and stopping a sandbox, its folder, and its page in the manual."""

import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from fanline.errors import ConfigError, FanlineError
from fanline.push.sandbox import SandboxOptions, SandboxProcess, is_dead
from tests.support.push.sending import tokens

MANUAL = Path(__file__).parents[3] / "docs/push/sandbox.md"


def test_keys_and_ports_outlast_a_restart_and_are_private(tmp_path):
    folder = tmp_path / 'a "folder" é'
    with SandboxProcess(folder) as sandbox:
        before = {path: path.read_bytes() for path in folder.iterdir()}
        assert Path(sandbox.settings("apns").key_file) in before
    with sandbox:
        assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert {path.stat().st_mode & 0o777 for path in before} == {0o600}
    with pytest.raises(FanlineError, match="not running"):
        sandbox.counts()


@pytest.mark.parametrize(
    ("name", "error"), [("AuthKey.p8", "already holds AuthKey.p8"), ("sandbox.json", "use a new folder")]
)
def test_a_users_own_file_is_never_overwritten(tmp_path, name, error):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FanlineError, match=error):
        SandboxProcess(tmp_path).start()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_port_in_use_is_named_with_the_flag_that_changes_it(sandbox):
    with pytest.raises(FanlineError, match=r"cannot listen on port \d+.*--apns-port"):
        SandboxProcess(sandbox.folder).start()


def test_a_sandbox_ends_when_its_owner_is_killed(tmp_path):
    script = (
        "import sys; from fanline.push.sandbox import SandboxProcess;"
        "sandbox = SandboxProcess(sys.argv[1]); sandbox.start(); print('up', flush=True); sys.stdin.read()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as owner:
        assert owner.stdout.readline() == b"up\n"
        owner.kill()
        # The sandbox shares its owner's standard error, which therefore ends only when both have.
        assert select.select([owner.stderr], [], [], 20)[0]
        assert owner.stderr.read() == b""


def test_waiting_for_pushes_that_never_come_times_out(sandbox):
    with pytest.raises(TimeoutError, match="accepted 0 of 5"):
        sandbox.wait("unsent", 5, timeout=0.05)


@pytest.mark.parametrize(
    ("name", "value"), [("dead", 5), ("latency", float("nan")), ("apns_streams", 0), ("fail_status", 200)]
)
def test_an_option_out_of_range_is_named(name, value):
    with pytest.raises(ConfigError, match=f"sandbox option {name}: "):
        SandboxOptions(**{name: value})


def test_the_share_of_dead_tokens_is_as_asked():
    dead = [sum(is_dead(token, share) for token in tokens(20_000)) for share in (0, 0.01, 1)]
    assert dead == [0, pytest.approx(200, rel=0.25), 20_000]


def test_the_manuals_example_runs(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    ran = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == (example.rpartition("# ")[2], "")
