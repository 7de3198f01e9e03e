"""Running the application on a socket."""

from __future__ import annotations

import socket

import uvicorn
from fastapi import FastAPI

from crossplace.kernels.errors import Refused


def listen(host: str, port: int) -> socket.socket:
    """Bind before anything else starts, so that a second service on the same port resumes no job of the first."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refused("", f"cannot listen: {error.strerror}. Choose another --host or --port.") from None
    # Connections inherit this. asyncio sets it only on sockets that it made, and without it answers wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(app: FastAPI, listener: socket.socket) -> None:
    # A client in a long ?wait= would otherwise keep the service from stopping.
    uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=3)).run([listener])
