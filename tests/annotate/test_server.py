import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import requests

from assets_manifest.library import Library
from shadeforge_core.web.server import create_listener
from tests.support.annotation import FIRST_ID
from tests.support.browser import serve_command

INITIAL_ANNOTATION = {"ground": None, "lighting": "cloudy"}


def put_edit(url, headers=None, **fields):
    body = {"before": INITIAL_ANNOTATION, "after": INITIAL_ANNOTATION | fields}
    return requests.put(f"{url}api/panoramas/{FIRST_ID}", json=body, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "localhost.example.org"},
        {"Origin": "http://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_foreign_host_or_origin_is_rejected(url, library, headers):
    assert put_edit(url, headers, ground={"state": "accepted"}).status_code == 403
    assert requests.get(f"{url}api/panoramas", headers=headers).status_code == 403
    assert library.load_ground(FIRST_ID) is None


@pytest.mark.skipif(sys.platform != "linux" or os.getuid(), reason="needs root, to change user")
@pytest.mark.parametrize(("user_id", "expected_status"), [(0, "200"), (65534, "403")])
def test_only_same_user_may_connect(url, user_id, expected_status):
    script = (
        f"exec 3<>/dev/tcp/127.0.0.1/{urlsplit(url).port}; "
        r"printf 'GET / HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3; head -c 12 <&3"
    )
    result = subprocess.run(["bash", "-c", script], user=user_id, cwd="/", capture_output=True)
    assert result.stdout.decode().endswith(expected_status)
    assert requests.get(url).ok


def test_tunnel_may_change_host_name_and_port(url, library):
    headers = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert put_edit(url, headers, lighting="night").ok
    assert Library(library.directory).panoramas[FIRST_ID].lighting == "night"


def test_one_of_concurrent_conflicting_edits_succeeds(url, library):
    def put_height(height_m):
        return put_edit(url, ground={"state": "edited", "camera_height_m": height_m}).status_code

    with ThreadPoolExecutor(6) as pool:
        status_codes = list(pool.map(put_height, range(1, 7)))
    assert sorted(status_codes) == [200] + [409] * 5
    assert library.load_ground(FIRST_ID).camera_height_m == 1 + status_codes.index(200)


def test_conflicting_edit_writes_nothing(url, library):
    library.save_assets([library.panoramas[FIRST_ID].replace(lighting="indoor")])
    assert put_edit(url, lighting="night", ground={"state": "accepted"}).status_code == 409
    assert library.load_ground(FIRST_ID) is None


def test_invalid_requests_get_error_messages(url):
    response = put_edit(url, ground={"state": "edited", "camera_height_m": 0})
    assert "camera_height_m" in response.json()["error"]
    assert "not in the library" in requests.get(f"{url}api/panoramas/unknown").json()["error"]


def test_files_outside_page_directory_are_not_served(url):
    assert requests.get(f"{url}%2e%2e/server.py").status_code == 404


def test_oversized_request_is_rejected(url):
    response = requests.put(f"{url}api/panoramas/{FIRST_ID}", data=b" " * 9 * 2**20)
    assert response.status_code == 413


def test_requested_port_in_use_is_an_error(run_cli, library):
    with create_listener(0) as listener:
        port = listener.getsockname()[1]
        result = run_cli("annotate", library.directory, "--port", port)
    assert result.exit_code == 1
    assert f"--port {port}" in result.stderr


def test_default_port_in_use_falls_back_to_free_port():
    with create_listener(0) as first, create_listener(None, first.getsockname()[1]) as second:
        assert second.getsockname()[0] == "127.0.0.1"
        assert second.getsockname()[1] != first.getsockname()[1]


def test_command_prints_url_and_exits_on_sigint(library):
    with serve_command("annotate", library.directory) as (process, url):
        assert "shadeforge annotate" in requests.get(url).text
    assert process.returncode == 0
