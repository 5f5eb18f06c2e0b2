"""Open a file that a user brings."""

import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from fanline.errors import MessageError, UsageError


@contextmanager
def rereadable_text(path: str) -> Iterator[tuple[io.TextIOWrapper, str]]:
    """The text, which can be rewound, and a name for errors. "-" is standard input. It may be gzipped."""
    name = "standard input" if path == "-" else path
    with ExitStack() as stack:
        source: IO[bytes] | None = None
        try:
            source = sys.stdin.buffer if path == "-" else stack.enter_context(Path(path).open("rb"))
            if path == "-" or not source.seekable():
                shutil.copyfileobj(source, copy := stack.enter_context(tempfile.TemporaryFile()))
                copy.seek(0)
                source = copy
        except OSError as error:
            raise (MessageError if source else UsageError)(f"cannot read {name}: {error.strerror}") from None
        is_gzip = source.read(2) == b"\x1f\x8b"
        source.seek(0)
        try:
            yield (
                io.TextIOWrapper(
                    gzip.GzipFile(fileobj=source, mode="rb") if is_gzip else source, "utf-8-sig", newline=""
                ),
                name,
            )
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise MessageError(
                f"{name} is a gzip file that is damaged or cut short: fetch it again"
            ) from None
        except UnicodeDecodeError:
            raise MessageError(f"{name} is not UTF-8 text: save it as UTF-8") from None
