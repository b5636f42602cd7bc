"""A loopback mock of Poly Haven's API, with injectable download failures."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

RETRY_AFTER_S = 7


def _create_entry(category="Countryside", environment="outdoor", **attributes):
    return {"category": category, "attributes": {"environment": environment, **attributes}}


CATALOG = {
    "meadow": _create_entry(time_of_day="midday", weather="clear"),
    "quay": _create_entry(time_of_day="afternoon", weather="clear"),
    "moor": _create_entry(time_of_day="morning", weather="overcast"),
    "harbor": _create_entry(time_of_day="dusk"),
    "square": _create_entry(time_of_day="night", weather="clear"),
    "moor_puresky": _create_entry("Pure Skies", weather="overcast"),
    "hall": _create_entry("Interiors", "indoor"),
    "../outside": _create_entry(),
}


class PolyHavenServer(ThreadingHTTPServer):
    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = files
        """File content by panorama name."""
        self.failures = {}
        """By name, one failure for each of the next downloads: an HTTP status, "truncate",
        "ignore_range", "corrupt" or "oversize"."""
        self.catalog_override = None
        self.requests = []
        """The path and headers of every request."""

    @property
    def download_headers(self):
        return [headers for path, headers in self.requests if path.startswith("/download/")]


@contextmanager
def serve_polyhaven(files):
    with PolyHavenServer(files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append((url.path, self.headers))
        endpoint, _, name = url.path[1:].partition("/")
        if endpoint == "assets":
            self._send_catalog(parse_qs(url.query).get("environment", [None])[0])
        elif name not in self.server.files:
            self._send_body(404)
        elif endpoint == "files":
            self._send_file_list(name)
        else:
            self._send_file(name)

    def log_message(self, *_):
        pass

    def _send_catalog(self, environment):
        if environment not in (None, "outdoor", "indoor"):
            self._send_body(400)
            return
        entries = {
            name: entry
            for name, entry in CATALOG.items()
            if environment in (None, entry["attributes"]["environment"])
        }
        self._send_body(200, self.server.catalog_override or json.dumps(entries).encode())

    def _send_file_list(self, name):
        content = self.server.files[name]
        file = {
            "url": f"{self.server.url}/download/{name}",
            "md5": hashlib.md5(content).hexdigest(),
            "size": len(content),
        }
        response = {"hdri": {resolution: {"exr": file} for resolution in ("1k", "2k")}}
        self._send_body(200, json.dumps(response).encode())

    def _send_file(self, name):
        failures = self.server.failures.get(name)
        failure = failures.pop(0) if failures else None
        if isinstance(failure, int):
            self._send_body(failure)
            return
        content = self.server.files[name]
        offset = 0 if failure == "ignore_range" else parse_range_offset(self.headers)
        body = {"corrupt": content[::-1], "oversize": content * 3}.get(failure, content)[offset:]
        sent_length = len(body) // 2 if failure == "truncate" else None
        self._send_body(206 if offset else 200, body, sent_length)

    def _send_body(self, status, body=b"", sent_length=None):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if status == 429:
            self.send_header("Retry-After", RETRY_AFTER_S)
        self.end_headers()
        self.wfile.write(body[:sent_length])


def parse_range_offset(headers):
    return int(headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
