import hashlib
import random
from types import SimpleNamespace

import pytest

from assets_manifest import download
from assets_manifest.download import MAX_ATTEMPTS, Downloader, RemoteFile
from assets_manifest.errors import DownloadError, RetriesExhaustedError
from tests.support.polyhaven_server import RETRY_AFTER_S, parse_range_offset, serve_polyhaven

CONTENT = random.Random(0).randbytes(50_000)


@pytest.fixture(autouse=True)
def retry_delays_s(monkeypatch):
    delays_s = []
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=delays_s.append))
    return delays_s


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(download, "CHUNK_BYTES", 1024)
    with serve_polyhaven({"meadow": CONTENT}) as server:
        yield server


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "meadow.exr"


def download_with_failures(server, output_path, failures=()):
    server.failures["meadow"] = list(failures)
    remote_file = RemoteFile(
        url=f"{server.url}/download/meadow", md5=hashlib.md5(CONTENT).hexdigest(), size=len(CONTENT)
    )
    Downloader().download_file(remote_file, output_path)


@pytest.mark.parametrize(
    "failures",
    [
        ["truncate"] * MAX_ATTEMPTS,
        ["truncate", "ignore_range"],
        ["truncate", "corrupt"],
        ["oversize"],
        [503, 500, "corrupt"],
        [520, 524],
    ],
    ids=str,
)
def test_download_recovers_from_transient_failures(server, output_path, failures):
    download_with_failures(server, output_path, failures)
    assert output_path.read_bytes() == CONTENT


def test_retries_back_off_exponentially_and_honor_retry_after(server, output_path, retry_delays_s):
    download_with_failures(server, output_path, [503, 429, 503])
    assert retry_delays_s == [1, RETRY_AFTER_S, 4]


def test_client_error_is_not_retried(server, output_path):
    with pytest.raises(DownloadError, match="403"):
        download_with_failures(server, output_path, [403])


def test_later_call_resumes_partial_download(server, output_path):
    with pytest.raises(RetriesExhaustedError, match="503"):
        download_with_failures(server, output_path, ["truncate"] + [503] * MAX_ATTEMPTS)
    assert not output_path.exists()
    download_with_failures(server, output_path)
    assert parse_range_offset(server.download_headers[-1]) > len(CONTENT) / 3
    assert output_path.read_bytes() == CONTENT


def test_file_with_wrong_checksum_is_deleted(server, output_path):
    with pytest.raises(RetriesExhaustedError, match="checksum"):
        download_with_failures(server, output_path, ["corrupt"] * MAX_ATTEMPTS)
    assert not list(output_path.parent.glob("*meadow*"))


def test_symlink_at_partial_path_is_not_followed(server, output_path, tmp_path):
    unrelated_path = tmp_path / "unrelated"
    unrelated_path.write_text("original")
    output_path.with_name(f".{output_path.name}.part").symlink_to(unrelated_path)
    download_with_failures(server, output_path)
    assert unrelated_path.read_text() == "original"


def test_user_agent_names_shadeforge(server, output_path):
    download_with_failures(server, output_path)
    assert server.download_headers[0]["User-Agent"].startswith("shadeforge/")
