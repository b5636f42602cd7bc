"""Headless Chromium, and servers for it. Import the fixtures where they are used."""

import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from shadeforge_core.web.server import create_listener, create_server, get_listener_url

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("needs Chromium: install it, or run `playwright install chromium`")
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def browser_context(browser):
    """A context that fails the test if a page has an uncaught exception."""
    errors = []
    with browser.new_context(viewport={"width": 1200, "height": 760}) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        yield context
    assert not errors


@pytest.fixture(autouse=True)
def loopback_without_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@contextmanager
def serve_app(app, port=0):
    """Serve `app` in a thread, and yield its URL."""
    server = create_server(app)
    with create_listener(port) as listener:
        url = get_listener_url(listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_command(*args, port=0):
    """Run a shadeforge command that serves a page, and yield its process and URL."""
    command = [sys.executable, "-m", "shadeforge", *args, "--port", str(port), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(60)
