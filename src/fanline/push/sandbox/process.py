"""A sandbox in a child process, for tests, the demo and benchmarks."""

import dataclasses
import http.client
import json
import select
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from fanline.errors import FanlineError
from fanline.push.providers.base import ProviderSettings
from fanline.push.sandbox.ledger import AlertCounts, Push
from fanline.push.sandbox.options import SandboxOptions
from fanline.push.sandbox.state import HOST, State
from fanline.push.settings import PushSettings

PATIENCE = 60.0


class SandboxProcess:
    """The sandbox in a child process, for tests. Use it in a `with` block, or call `start` and `stop`.

    Its keys and ports outlast a restart, and its counts do not. `go_down` is an outage that keeps the counts.

    Args:
        folder: Where it keeps its keys, and a `fanline.toml` that points at it.
        options: Its latency, limits and faults. By default it accepts every valid push at once.
    """

    def __init__(self, folder: str | Path, options: SandboxOptions | None = None) -> None:
        self.folder = Path(folder).resolve()
        self.options = options or SandboxOptions()
        self.config_file = self.folder / "fanline.toml"
        """The path of that `fanline.toml`. Set `FANLINE_CONFIG` to it, to send to this sandbox."""
        self._child: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        """The child's process id."""
        return self._running().pid

    def start(self) -> None:
        """Start it, and return once it is listening."""
        if self._child:
            return
        options = json.dumps(dataclasses.asdict(self.options))
        self._child = child = subprocess.Popen(
            [sys.executable, "-P", "-m", "fanline.push.sandbox", str(self.folder), options],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C must not take the provider from senders that are still draining.
        )
        assert child.stdout
        said = child.stdout.readline().strip() if select.select([child.stdout], [], [], PATIENCE)[0] else ""
        if said != "ready":
            self.kill()
            raise FanlineError(said or "the sandbox did not start")

    def stop(self) -> None:
        """End it cleanly, or after five seconds by force."""
        if self._child:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
        self.kill()

    def kill(self) -> None:
        """End it at once."""
        child, self._child = self._child, None
        if child:
            with child:
                child.kill()

    def settings(self, platform: str) -> ProviderSettings:
        """What `providers.connect` needs to send here."""
        table = tomllib.loads(self.config_file.read_text("utf-8"))["push"]
        found: ProviderSettings = msgspec.convert(table, PushSettings).provider(platform)
        return found

    def subscriptions(self, names: Iterable[object], service: str = "web") -> list[str]:
        """A web token for each name, such as those of `range(1000)`. The same name gives the same token.

        `service` is `web`, or `web2` for the second Web Push service.
        """
        # Imported late: cryptography is slow to load.
        from fanline.push.sandbox.browser import Browsers

        browsers = Browsers(State.read(self.folder), service)
        return [browsers.named(name).token().decode() for name in names]

    def counts(self) -> dict[str, AlertCounts]:
        """Return what it has been sent, by alert id."""
        return msgspec.json.decode(self._ask("/counts"), type=dict[str, AlertCounts])

    def received(self, alert_id: str) -> dict[str, int]:
        """How many times each token was sent this alert."""
        return msgspec.json.decode(self._ask("/received", alert_id=alert_id), type=dict[str, int])

    def sent(self, alert_id: str | None = None, *, token: str | None = None) -> list[Push]:
        """The accepted pushes of an alert, to a token, or all, in order. The latest 50,000 are kept."""
        return msgspec.json.decode(self._ask("/sent", alert_id=alert_id, token=token), type=list[Push])

    def wait(self, alert_id: str, at_least: int, timeout: float = PATIENCE) -> int:
        """Block until that many requests are accepted, and return how many are. Raises TimeoutError."""
        accepted = int(self._ask("/wait", alert_id=alert_id, at_least=at_least, timeout=timeout))
        if accepted < at_least:
            raise TimeoutError(
                f"the sandbox accepted {accepted} of {at_least} for {alert_id} in {timeout:g}s"
            )
        return accepted

    def change(self, **options: Any) -> None:
        """Set options, other than the ports, while it runs."""
        self.options = dataclasses.replace(self.options, **options)
        self._ask("/change", **options)

    def go_down(self, only: str | None = None) -> None:
        """Drop every connection, and each new one, until `come_back`. `only` names one service."""
        self._ask("/down", down=True, only=only)

    def come_back(self) -> None:
        """End the outage that `go_down` began."""
        self._ask("/down", down=False)

    def _running(self) -> "subprocess.Popen[str]":
        if not self._child:
            raise FanlineError("the sandbox is not running")
        return self._child

    def _ask(self, command: str, **arguments: Any) -> bytes:
        self._running()
        state = State.read(self.folder)
        tls = ssl.create_default_context(cafile=self.folder / "ca.pem")
        patience = PATIENCE + arguments.get("timeout", 0)
        with closing(
            http.client.HTTPSConnection(HOST, state.ports["oauth"], timeout=patience, context=tls)
        ) as admin:
            admin.request("POST", command, json.dumps(arguments), {"Authorization": state.secret})
            return admin.getresponse().read()
