"""`assets fetch polyhaven` against a loopback mock of Poly Haven's API."""

import json
from types import SimpleNamespace

import pytest

from assets_manifest.download import MAX_ATTEMPTS
from assets_manifest.library import Library
from tests.support.panorama_files import write_random_panorama
from tests.support.polyhaven_server import CATALOG, serve_polyhaven

MEADOW_PATH = "downloads/polyhaven/meadow_1k.exr"


@pytest.fixture(scope="module")
def panorama_files(tmp_path_factory):
    path = tmp_path_factory.mktemp("polyhaven") / "panorama.exr"
    return {
        name: write_random_panorama(path, seed).read_bytes() for seed, name in enumerate(CATALOG)
    }


@pytest.fixture
def server(panorama_files, monkeypatch):
    monkeypatch.setattr("tenacity.nap.time", SimpleNamespace(sleep=lambda _: None))
    with serve_polyhaven(panorama_files) as server:
        yield server


@pytest.fixture
def library_directory(tmp_path):
    return tmp_path / "library"


@pytest.fixture
def run_fetch(run_cli, server, library_directory):
    def run_command(*args, resolution="1k"):
        options = ("--server", server.url, "--resolution", resolution, "--format", "exr")
        return run_cli("assets", "fetch", "polyhaven", library_directory, *options, *args)

    return run_command


def test_default_fetch_adds_outdoor_panoramas_with_lighting(run_fetch, library_directory):
    assert run_fetch().exit_code == 0
    assert {asset.id: asset.lighting for asset in Library(library_directory).assets} == {
        "meadow_1k": "sunny",
        "quay_1k": "sunny",
        "moor_1k": "cloudy",
        "harbor_1k": "sunrise_sunset",
        "square_1k": "night",
    }


@pytest.mark.parametrize(
    "batches",
    [[("meadow", "quay", "moor", "harbor")], [("moor", "harbor"), ("meadow",), ("quay",)]],
)
def test_coordinates_group_panoramas_in_any_order(run_fetch, server, library_directory, batches):
    # 0.007 degrees of latitude are 780 m, so quay connects meadow and moor.
    coordinates = {"meadow": [50, 9], "quay": [50.007, 9], "moor": [50.014, 9], "harbor": [50.1, 9]}
    coordinates |= {"square": None, "hall": ["north"]}
    catalog = {name: CATALOG[name] | {"coords": value} for name, value in coordinates.items()}
    server.catalog_override = json.dumps(catalog).encode()
    for names in batches:
        assert run_fetch("--names", *names).exit_code == 0
    groups = {asset.id: asset.group for asset in Library(library_directory).assets}
    assert groups == {
        "meadow_1k": "meadow",
        "quay_1k": "meadow",
        "moor_1k": "meadow",
        "harbor_1k": "harbor",
    }


def test_license_and_credit_are_recorded_and_printed(run_fetch, library_directory):
    result = run_fetch("--names", "meadow")
    (meadow,) = Library(library_directory).assets
    assert meadow.licence == "CC0-1.0"
    assert "Poly Haven" in meadow.credit
    assert "Poly Haven" in result.stdout


@pytest.mark.parametrize(
    ("args", "expected_ids"),
    [
        ("--environment indoor", {"hall_1k"}),
        ("--time-of-day dusk night", {"harbor_1k", "square_1k"}),
        ("--weather overcast --pure-skies", {"moor_1k", "moor_puresky_1k"}),
        ("--names Hall quay", {"hall_1k", "quay_1k"}),
    ],
)
def test_filters_select_panoramas(run_fetch, library_directory, args, expected_ids):
    assert run_fetch(*args.split()).exit_code == 0
    assert Library(library_directory).panoramas.keys() == expected_ids


def test_limit_balances_lighting_classes(run_fetch, library_directory):
    run_fetch("--limit", 4)
    assert len({asset.lighting for asset in Library(library_directory).assets}) == 4


def test_higher_limit_skips_existing_panoramas_of_any_resolution(run_fetch, server):
    run_fetch("--limit", 4)
    run_fetch("--limit", 0, resolution="2k")
    assert len(server.download_headers) == 5


def test_names_fetches_another_resolution(run_fetch, library_directory):
    run_fetch("--names", "meadow")
    run_fetch("--names", "meadow", resolution="2k")
    assert (library_directory / MEADOW_PATH).with_name("meadow_2k.exr").exists()


def test_dry_run_lists_files_without_writing(run_fetch, server, library_directory):
    result = run_fetch("--dry-run")
    assert result.exit_code == 0
    assert "harbor" in result.stdout
    assert not server.download_headers
    assert not library_directory.exists()


def test_failed_download_does_not_discard_the_others(run_fetch, server, library_directory):
    server.failures["meadow"] = [503] * MAX_ATTEMPTS
    result = run_fetch("--names", "meadow", "quay")
    assert result.exit_code == 1
    assert "meadow failed 5 times (HTTP status 503)" in result.stderr
    assert list(Library(library_directory).panoramas) == ["quay_1k"]


def test_fetch_stops_after_three_consecutive_failures(run_fetch, server):
    server.failures = {name: [503] * MAX_ATTEMPTS for name in CATALOG}
    assert run_fetch().exit_code == 1
    assert len(server.download_headers) == 3 * MAX_ATTEMPTS


def test_insufficient_disk_space_is_reported_before_downloading(run_fetch, server, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "Lower --limit or --resolution" in run_fetch().stderr
    assert not server.download_headers


def test_corrupt_download_is_restored_and_keeps_its_record(run_fetch, server, library_directory):
    run_fetch("--names", "meadow")
    library = Library(library_directory)
    edited = library.panoramas["meadow_1k"].replace(lighting="cloudy")
    library.save_assets([edited])
    (library_directory / MEADOW_PATH).write_bytes(b"corrupt")
    assert run_fetch("--names", "meadow").exit_code == 0
    assert (library_directory / MEADOW_PATH).read_bytes() == server.files["meadow"]
    assert Library(library_directory).assets == [edited]


@pytest.mark.parametrize(
    ("args", "catalog_override", "expected_message"),
    [
        ("--names meadows", None, "no panorama named meadows"),
        ("--names meadow --resolution 8k", None, "available: 1k, 2k"),
        ("--weather snow", None, "Widen --environment, --time-of-day or --weather"),
        ("--weather sleet", None, "sleet"),
        ("--limit -1", None, "--limit"),
        ("", b"<html>Sign in</html>", "not JSON"),
        ("", b"[1]", "unexpected schema"),
    ],
)
def test_error_names_its_cause(run_fetch, server, args, catalog_override, expected_message):
    server.catalog_override = catalog_override
    result = run_fetch(*args.split())
    assert result.exit_code != 0
    assert expected_message in result.stderr
