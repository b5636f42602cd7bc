"""Running a page's server in the foreground, for `annotate` and `studio`."""

import os
import socket
import sys
import threading
import webbrowser

from fastapi import FastAPI

from shadeforge_core.web.server import create_server, get_listener_url


def serve_page(app: FastAPI, listener: socket.socket, *, open_browser: bool) -> None:
    """Print the page's URL, and serve `app` until Ctrl-C."""
    url = get_listener_url(listener)
    try:
        print(f"Open {url} (Ctrl-C stops the server).", flush=True)
        if "SSH_CONNECTION" in os.environ:
            address, port = listener.getsockname()
            tunnel_command = f"ssh -N -L {port}:{address}:{port} {socket.gethostname()}"
            print(f"First run this on your own computer: {tunnel_command}", flush=True)
        elif open_browser and _has_display():
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        create_server(app).run([listener])
    except KeyboardInterrupt:
        print("Stopped.")


def _has_display() -> bool:
    """Without a display, `webbrowser` would start a text browser in the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
