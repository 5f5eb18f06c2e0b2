"""Serve an HTTP service that an app brings."""

from fanline._loading import load_app
from fanline.cli.toolkit import serve_service
from fanline.cli.usage import Port


def serve(app: str, service: str | None = None, /, *, host: str = "127.0.0.1", port: Port = 8080) -> None:
    """Serve one of an app's HTTP services. It runs no workers.

    Parameters
    ----------
    service
        Its name, if the app has several.
    host
        The address to listen on. It speaks plain HTTP, so put any but loopback behind TLS.
    port
        The port to listen on. 0 takes a free one.
    """
    serve_service(load_app(app), service, host, port)
