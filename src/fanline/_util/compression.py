"""Compression and checksums, shared by message payloads and large items."""

import gzip
import hashlib
import zlib
from typing import Literal

import zstandard

from fanline.errors import MessageError

Codec = Literal["zstd", "gzip"]

BALANCED, FAST, FASTEST = 3, 1, -1
"""Levels of zstd. The fastest only looks for repeats, and so spends next to nothing on what has none."""


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compress(data: bytes, codec: Codec = "zstd", *, level: int = BALANCED) -> bytes:
    """Both codecs carry a checksum, which `decompress` checks."""
    if codec == "gzip":
        return gzip.compress(data, compresslevel=6, mtime=0)
    return zstandard.ZstdCompressor(level=level, write_checksum=True).compress(data)


def decompress(data: bytes, limit: int, codec: Codec = "zstd") -> bytes:
    """Undo `compress`, refusing data that is damaged or would grow past `limit` bytes."""
    try:
        if codec == "gzip":
            reader = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
            plain = reader.decompress(data, limit + 1)
            if reader.eof and len(plain) <= limit:
                return plain
        elif 0 <= zstandard.frame_content_size(data) <= limit:
            return zstandard.ZstdDecompressor().decompress(data)
    except (zlib.error, zstandard.ZstdError) as error:
        raise MessageError(f"the {codec} data is damaged: {error}") from error
    raise MessageError(f"the {codec} data is cut short, or holds more than {limit:,} bytes")
