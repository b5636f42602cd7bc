"""HTTP downloads with retries, range resumption and checksum verification."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import requests
import tenacity
from filelock import FileLock
from pydantic import BaseModel, Field

from assets_manifest.errors import DownloadError, RetriesExhaustedError

MAX_ATTEMPTS = 5
MAX_RETRY_DELAY_S = 120
TIMEOUT_S = 30
CHUNK_BYTES = 2**16
# 520 to 524 are Cloudflare's codes for a failing origin server.
RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504, *range(520, 525))
EXPONENTIAL_BACKOFF = tenacity.wait_exponential(max=MAX_RETRY_DELAY_S)


class RemoteFile(BaseModel):
    """A file's URL, checksum and size in bytes."""

    url: Annotated[str, Field(pattern=r"^https?://")]
    md5: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")]
    size: Annotated[int, Field(gt=0)]

    def matches_file(self, path: Path) -> bool:
        if _get_file_size(path) != self.size:
            return False
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
        return digest.hexdigest() == self.md5.lower()


class RetryableError(Exception):
    """A transient failure. `retry_after_s` is the delay that the server requested."""

    def __init__(self, reason: str, retry_after_s: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after_s = retry_after_s


class Downloader:
    """An HTTP session. Its methods raise DownloadError."""

    def __init__(self) -> None:
        self._session = requests.Session()
        self._session.headers["User-Agent"] = f"shadeforge/{version('shadeforge')}"

    def fetch_json(self, url: str) -> Any:
        return _call_with_retries(lambda: self._request_json(url), url)

    def download_file(self, remote_file: RemoteFile, path: Path) -> None:
        """Download to `path`, unless it is up to date. A later call resumes a partial download."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_name(f".{path.name}.part")
        with FileLock(path.with_name(".lock")):
            if partial_path.is_symlink():  # writing through it could modify any file
                partial_path.unlink()
            if not remote_file.matches_file(path):
                _call_with_retries(
                    lambda: self._complete_download(remote_file, partial_path), remote_file.url
                )
                partial_path.replace(path)

    def _request_json(self, url: str) -> Any:
        with self._open_response(url, {}) as response:
            try:
                return response.json()
            except requests.JSONDecodeError:
                raise DownloadError(
                    f"{url}: the response is not JSON. Check the URL and any proxy."
                ) from None

    def _complete_download(self, remote_file: RemoteFile, partial_path: Path) -> None:
        """Request the missing bytes. A request that makes progress is not a failed attempt."""
        while (offset := _get_file_size(partial_path)) < remote_file.size:
            try:
                self._download_range(remote_file, partial_path, offset)
            except RetryableError:
                if _get_file_size(partial_path) <= offset:
                    raise
            if _get_file_size(partial_path) <= offset:
                break
        if not remote_file.matches_file(partial_path):
            partial_path.unlink(missing_ok=True)
            raise RetryableError("checksum mismatch")

    def _download_range(self, remote_file: RemoteFile, partial_path: Path, offset: int) -> None:
        headers = {"Accept-Encoding": "identity"}
        if offset:
            headers["Range"] = f"bytes={offset}-"
        with self._open_response(remote_file.url, headers) as response:
            # A server may ignore the range and send the whole file.
            is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
            with partial_path.open("ab" if is_partial else "wb") as stream:
                for chunk in response.iter_content(CHUNK_BYTES):
                    stream.write(chunk)
                    if stream.tell() > remote_file.size:
                        break
                stream.flush()
                os.fsync(stream.fileno())

    @contextmanager
    def _open_response(self, url: str, headers: dict[str, str]) -> Iterator[requests.Response]:
        try:
            with self._session.get(
                url, headers=headers, stream=True, timeout=TIMEOUT_S
            ) as response:
                _check_status(response, url)
                yield response
        except requests.exceptions.SSLError:
            raise DownloadError(
                f"{url}: the TLS certificate is not trusted. "
                "Behind a proxy, set REQUESTS_CA_BUNDLE."
            ) from None
        except requests.RequestException as error:
            if isinstance(error, ValueError):
                raise DownloadError(f"{url} is not a valid http or https URL.") from None
            raise RetryableError("connection error") from error


def _check_status(response: requests.Response, url: str) -> None:
    status_code = response.status_code
    if status_code in RETRYABLE_STATUS_CODES:
        retry_after = response.headers.get("Retry-After", "")
        raise RetryableError(
            f"HTTP status {status_code}", int(retry_after) if retry_after.isdecimal() else 0
        )
    # An unsatisfiable range means that the file is too short, which fails the checksum later.
    if not response.ok and status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise DownloadError(f"{url} returned HTTP status {status_code}. Check the name and URL.")


def _call_with_retries[Result](function: Callable[[], Result], url: str) -> Result:
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(RetryableError),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=_compute_retry_delay_s,
        reraise=True,
    )
    try:
        return retrying(function)
    except RetryableError as error:
        raise RetriesExhaustedError(f"{url} failed {MAX_ATTEMPTS} times ({error}).") from None


def _compute_retry_delay_s(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff, or the server's Retry-After delay if that is longer."""
    error = state.outcome.exception() if state.outcome else None
    retry_after_s = error.retry_after_s if isinstance(error, RetryableError) else 0
    return max(EXPONENTIAL_BACKOFF(state), min(retry_after_s, MAX_RETRY_DELAY_S))


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
