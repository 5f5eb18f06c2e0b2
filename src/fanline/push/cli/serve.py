"""Serve the push API."""

from fanline.cli.toolkit import serve_service
from fanline.cli.usage import Port
from fanline.push import app


def serve(*, host: str = "127.0.0.1", port: Port = 8080) -> None:
    """Serve the HTTP API for devices and editors. Alerts go out while `fanline run fanline.push` is running.

    Parameters
    ----------
    host
        The address to listen on. It speaks plain HTTP, so put any but loopback behind TLS.
    port
        The port to listen on. 0 takes a free one.
    """
    serve_service(app, "api", host, port)
