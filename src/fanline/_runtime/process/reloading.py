"""Run a command again whenever the source changes."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from fanline._util import extras


def reload_on_change(arguments: Sequence[str], folders: Sequence[Path]) -> int:
    """Return the exit status: 0 after a signal, or 2 if the first run found its command line wrong.

    Each run stops as on Ctrl-C, so its handlers finish. One that fails waits for the next change.
    """
    extras.require("reload", "watchfiles")
    import watchfiles

    for ending in (signal.SIGTERM, signal.SIGHUP):  # A closed terminal does not reach the command's session.
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    only_source = watchfiles.PythonFilter(extra_extensions=[".toml"])
    changes = watchfiles.watch(*folders, watch_filter=only_source, rust_timeout=100, yield_on_timeout=True)
    next(changes)  # It is watching from here on.
    is_first = True
    while True:
        # In a session of its own, so that Ctrl-C reaches it once, from here.
        process = subprocess.Popen([sys.executable, "-m", "fanline", *arguments], start_new_session=True)
        try:
            while not (changed := next(changes)):
                if is_first and process.poll() == 2:
                    return 2
            is_first = False
            print(f"{changed.pop()[1]} has changed: reloading", file=sys.stderr, flush=True)
        except KeyboardInterrupt:
            return 0
        finally:
            try:
                process.terminate()
                process.wait()
            finally:
                process.terminate()  # After a second Ctrl-C, which it passes on.
