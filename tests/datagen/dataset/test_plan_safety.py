"""`plan` keeps the splits apart, the test tuples frozen, and the dataset consistent."""

import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

from assets_manifest.library import Library
from assets_manifest.schema import Ground, GroundPolygon, Model, Panorama
from datagen.dataset.identity import compute_tuple_set_digest
from datagen.dataset.manifest import PanoramaEntry
from datagen.dataset.planner import merge_entries, plan_dataset
from datagen.geometry.ground import check_ground_complexity
from datagen.ingest.add import add_assets
from shadeforge import open_dataset
from shadeforge_core.errors import InvalidArgumentError, LimitExceededError
from shadeforge_core.progress import use_progress_handler
from tests.support.cli_errors import get_error_line
from tests.support.panorama_files import write_random_panorama
from tests.support.synthetic_dataset import GROUND

SETTINGS = {"size": "32x24", "poses": 1, "lightings": 8}
SMALLER_GROUND = Ground(
    state="edited", polygons=(GroundPolygon(outline=((-90, -2), (90, -2), (90, -60), (-90, -60))),)
)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A model and a panorama with ground in each split. Nothing here reads a model's file."""
    monkeypatch.setattr("datagen.dataset.planner.prepare_missing_models", lambda *_: None)
    library = Library(tmp_path / "library", create=True)
    for seed, (split, model, panorama) in enumerate(
        [("train", "ann", "park"), ("test", "bo", "pier")]
    ):
        add_assets(
            library, [write_random_panorama(tmp_path / f"{panorama}.hdr", seed)], split=split
        )
        GROUND.save(library.get_ground_path(panorama))
        fields = {"id": model, "file": model, "sha256": str(seed) * 64, "group": model}
        library.save_assets([Model(**fields, split=split, height_m=1.7)])
    return library


@pytest.fixture
def dataset_directory(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def run_plan(run_cli, library, dataset_directory):
    return lambda *options: run_cli("plan", library.directory, dataset_directory, *options)


@pytest.fixture
def plan_and_mark_rendered(library, dataset_directory):
    """Plan, and create an empty file for each shard: which tuples exist depends on no pixel."""

    def create_dataset():
        metadata = plan_dataset(library, dataset_directory, SETTINGS).metadata
        for path in map(metadata.get_shard_path, range(metadata.shard_count)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return compute_test_digest(dataset_directory)

    return create_dataset


def compute_test_digest(directory):
    return compute_tuple_set_digest([open_dataset(directory).tuples("test")])


def edit_asset(library, asset_id, **changes):
    library.save_assets([(library.models | library.panoramas)[asset_id].replace(**changes)])


@pytest.mark.parametrize(("asset_id", "group"), [("pier", "Park "), ("bo", "ANN")])
def test_group_in_both_splits_is_refused(run_plan, library, dataset_directory, asset_id, group):
    edit_asset(library, asset_id, group=group)
    assert f"and in test ({asset_id})" in get_error_line(run_plan())
    assert not dataset_directory.exists()


def test_validation_groups_ignore_letter_case():
    fields = {"file": "", "sha256": "0" * 64, "split": "train", "lighting": "sunny", "width_px": 2}
    entries = [
        PanoramaEntry(
            asset=Panorama(id=f"p{index}-{name[0] == 'p':d}", group=f"{name}{index}", **fields)
        )
        for index in range(10)
        for name in ("Park", "park")
    ]
    held_out = [entry.asset.group for entry in merge_entries((), entries) if entry.validation]
    assert held_out == [held_out[0], held_out[0].lower()]


@pytest.mark.parametrize(
    ("asset_id", "changes"),
    [("pier", {"exposure_ev": 1.0}), ("bo", {"height_m": 1.5}), ("pier", {"split": "train"})],
)
def test_changed_test_asset_needs_new_test_tuples(
    run_plan, plan_and_mark_rendered, library, dataset_directory, asset_id, changes
):
    expected_digest = plan_and_mark_rendered()
    edit_asset(library, asset_id, **changes)
    message = get_error_line(run_plan())
    assert f"changed or removed: {asset_id}." in message
    assert "--new-test-tuples" in message
    assert compute_test_digest(dataset_directory) == expected_digest
    assert run_plan("--new-test-tuples").exit_code == 0
    assert compute_test_digest(dataset_directory) != expected_digest


@pytest.mark.parametrize(
    ("asset_id", "changes"), [("park", {"exposure_ev": 1.0}), ("pier", {"credit": "Cy"})]
)
def test_other_changes_keep_test_tuples(
    run_plan, plan_and_mark_rendered, library, dataset_directory, asset_id, changes
):
    expected_digest = plan_and_mark_rendered()
    edit_asset(library, asset_id, **changes)
    assert run_plan("--poses", 2).exit_code == 0
    assert compute_test_digest(dataset_directory) == expected_digest


def test_ignored_edit_of_frozen_ground_is_reported(
    run_plan, plan_and_mark_rendered, library, dataset_directory
):
    GROUND.replace(state="proposed").save(library.get_ground_path("pier"))
    expected_digest = plan_and_mark_rendered()
    SMALLER_GROUND.save(library.get_ground_path("pier"))
    notes = run_plan("--reviewed-only").stderr
    assert "is not used: pier. --new-test-tuples" in notes
    assert "proposals in the frozen test tuples: 1" in notes
    assert compute_test_digest(dataset_directory) == expected_digest


def test_accepting_frozen_ground_needs_no_note(run_plan, plan_and_mark_rendered, library):
    GROUND.replace(state="proposed").save(library.get_ground_path("pier"))
    plan_and_mark_rendered()
    GROUND.save(library.get_ground_path("pier"))
    assert "ground" not in run_plan("--reviewed-only").stderr


def test_second_concurrent_plan_sees_the_first_settings(library, dataset_directory, monkeypatch):
    is_first_copying, is_second_waiting = threading.Event(), threading.Event()
    monkeypatch.setattr("shadeforge_core.locking.LOCK_WARNING_DELAY_S", 0)
    monkeypatch.setattr(
        "shadeforge_core.locking.logger.warning", lambda *_: is_second_waiting.set()
    )

    def wait_for_second_plan(*_):
        is_first_copying.set()
        assert is_second_waiting.wait(30)

    monkeypatch.setattr("datagen.dataset.planner.prepare_missing_models", wait_for_second_plan)
    with ThreadPoolExecutor(1) as executor:
        first = executor.submit(plan_dataset, library, dataset_directory, SETTINGS)
        assert is_first_copying.wait(30)
        with pytest.raises(InvalidArgumentError, match="`size` 32x24"):
            plan_dataset(library, dataset_directory, SETTINGS | {"size": "64x48"})
        assert first.result().metadata.settings.size == "32x24"


def test_full_disk_leaves_no_temp_file(run_plan, dataset_directory, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("datagen.dataset.panorama_files.np.save", raise_disk_full)
    assert "backdrop.npy" in get_error_line(run_plan())
    assert not list(dataset_directory.rglob("*.partial"))


def test_interrupt_stops_the_copying_threads(library, dataset_directory):
    def raise_interrupt(_count):
        raise KeyboardInterrupt

    threads = set(threading.enumerate())
    with (
        use_progress_handler(lambda *_: nullcontext(raise_interrupt)),
        pytest.raises(KeyboardInterrupt),
    ):
        plan_dataset(library, dataset_directory, SETTINGS)
    assert set(threading.enumerate()) <= threads
    assert not list(dataset_directory.rglob("*.partial"))
    assert plan_dataset(library, dataset_directory, SETTINGS).metadata.shard_count == 2


def test_verify_rejects_stale_backdrop_and_plan_rebuilds_it(
    run_cli, run_plan, library, dataset_directory
):
    files = plan_dataset(library, dataset_directory, SETTINGS).metadata.get_panorama_files(0)
    expected = np.load(files.backdrop_path)
    np.save(files.backdrop_path, expected[5:-5])
    result = run_cli("verify", dataset_directory)
    assert result.exit_code == 1
    assert "backdrop.npy: it was made for another frame size" in result.stdout
    run_plan()
    np.testing.assert_array_equal(np.load(files.backdrop_path), expected)


def test_verify_accepts_backdrop_despite_wrong_recorded_width(run_cli, library, dataset_directory):
    edit_asset(library, "park", width_px=100)
    plan_dataset(library, dataset_directory, SETTINGS)
    assert run_cli("verify", dataset_directory).exit_code == 0


def test_exposure_that_gives_black_targets_is_reported(run_plan, library):
    edit_asset(library, "park", exposure_ev=-13)
    assert "park is nearly black with its exposure_ev of -13" in run_plan("--size", "32x24").stderr


def test_ground_with_too_many_crossings_is_refused(run_plan, library):
    corners = np.random.default_rng(0).uniform((-170, -60), (170, -2), (3000, 2)).tolist()
    path = library.get_ground_path("park")
    path.write_text(json.dumps({"state": "edited", "polygons": [{"outline": corners}]}))
    assert f"{path}: the ground's edges cross" in get_error_line(run_plan())


def test_ground_limit_counts_crossings_rather_than_corners():
    azimuths_deg = np.linspace(-180, 180, 3000)
    zigzag = np.column_stack([azimuths_deg, -5 - 20 * (np.arange(3000) % 2)]).tolist()
    polygon = GroundPolygon(outline=[*zigzag, (180, -80), (-180, -80)])
    assert check_ground_complexity([polygon]) is None
    with pytest.raises(LimitExceededError, match="60,040 corners"):
        check_ground_complexity([polygon] * 20)
