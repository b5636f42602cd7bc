"""An HTTP server for one page, reachable from this machine or through an SSH tunnel."""

import errno
import os
import re
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import ConfigDict

from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import InvalidArgumentError, UserError
from shadeforge_core.web.peer_auth import SameUserSocket

LOOPBACK_ADDRESS = "127.0.0.1"
# A tunnel may change the port. Any other host name would permit DNS rebinding.
LOCAL_HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class RequestModel(FrozenModel):
    """The base class of request bodies."""

    # With a deferred schema, FastAPI emits a warning during the first request.
    model_config = ConfigDict(defer_build=False)


def create_local_app(router: APIRouter, page_directory: Path, *, max_body_mb: int) -> FastAPI:
    """Serve `router` under /api and the files of `page_directory`, to same-origin requests only.

    The body of an error response is {"error": message}.
    """
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def validate_request(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if not _is_same_origin(request):
            response = _create_error_response(403, "Open the URL that the server printed.")
        elif "transfer-encoding" in request.headers:
            response = _create_error_response(411, "The request needs a Content-Length header.")
        elif int(request.headers.get("content-length", 0)) > max_body_mb * 2**20:
            response = _create_error_response(413, f"The request exceeds {max_body_mb} MB.")
        else:
            response = await call_next(request)
        for name, value in RESPONSE_HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    @app.exception_handler(UserError)
    def handle_user_error(request: Request, error: UserError) -> Response:
        return _create_error_response(400, str(error))

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        details = error.errors()[0]
        location = ".".join(map(str, details["loc"]))
        return _create_error_response(422, f"{location}: {details['msg']}")

    @app.exception_handler(OSError)
    def handle_os_error(request: Request, error: OSError) -> Response:
        return _create_error_response(503, f"{error.filename}: {error.strerror}.")

    app.include_router(router, prefix="/api")
    app.mount("/", StaticFiles(directory=page_directory, html=True))
    return app


def _create_error_response(status_code: int, message: str) -> Response:
    return JSONResponse({"error": message}, status_code)


def _is_same_origin(request: Request) -> bool:
    headers = request.headers
    host = headers.get("host", "")
    if not LOCAL_HOST_PATTERN.fullmatch(host):
        return False
    if headers.get("origin") not in (None, f"http://{host}"):
        return False
    is_navigation = request.url.path == "/" and headers.get("sec-fetch-dest") == "document"
    return is_navigation or headers.get("sec-fetch-site", "none") in ("none", "same-origin")


def create_listener(port: int | None, default_port: int = 0) -> socket.socket:
    """Listen on the loopback `port`. If it is None, use `default_port` or else any free port."""
    requested_port = default_port if port is None else port
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, requested_port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return create_listener(0)
        raise InvalidArgumentError(
            f"`port` {requested_port}: {os.strerror(error.errno or 0)}. "
            "Choose another, or 0 for any free port."
        ) from None
    # Connections inherit this. Without it, a small body waits 40 ms for the headers' delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return SameUserSocket(fileno=listener.detach())


def get_listener_url(listener: socket.socket) -> str:
    return f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/"


def create_server(app: FastAPI) -> uvicorn.Server:
    """Return a server for `app`. Its `run([listener])` blocks until it is interrupted."""
    config = uvicorn.Config(
        app,
        loop="asyncio",  # uvloop would bypass SameUserSocket.accept
        log_level="warning",
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=120,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
