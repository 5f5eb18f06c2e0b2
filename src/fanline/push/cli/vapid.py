"""Make the key that Web Push is signed with."""

import sys
from pathlib import Path

from fanline import ConfigError
from fanline.cli.usage import OutputFile
from fanline.push.providers.credentials.vapid import create_key, read_key
from fanline.push.providers.subscriptions import public_text


def vapid(file: OutputFile = Path("vapid.pem"), /) -> None:
    """Print a VAPID key's public half, for a page's applicationServerKey. Make the key if the file is absent.

    Parameters
    ----------
    file
        The private key. It is never replaced, because every subscription is bound to it.
    """
    try:
        create_key(file)
        print(f"Made {file}. Keep it safe, and name it as key_file in [push.web].", file=sys.stderr)
    except FileExistsError:
        pass
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from None
    print(public_text(read_key("the key", str(file)).public_key()))
