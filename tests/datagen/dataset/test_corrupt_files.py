"""Datasets that are corrupt, edited or untrusted."""

import os
import shutil
import zipfile

import numpy as np
import pytest

from shadeforge import UserError, open_dataset
from shadeforge_core.imaging.exr_io import encode_exr
from tests.support.cli_errors import get_error_line


@pytest.fixture
def dataset_directory(stored_directory, tmp_path):
    """A writable copy of the stored dataset, beside its library."""
    shutil.copytree(stored_directory / "library", tmp_path / "library")
    return shutil.copytree(stored_directory / "dataset", tmp_path / "dataset")


@pytest.fixture
def shard_path(dataset_directory):
    return open_dataset(dataset_directory).metadata.get_shard_path(0)


class PickleProbe:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def replace_text(path, old, new):
    path.write_text(path.read_text().replace(old, new, 1))


def enlarge_data_window(exr):
    offset = exr.index(b"dataWindow\0box2i\0") + 21
    return exr[:offset] + np.int32([0, 0, 60_000, 60_000]).tobytes() + exr[offset + 16 :]


def test_newer_format_is_reported_before_plan_errors(dataset_directory):
    replace_text(dataset_directory / "dataset.json", '"format": 1', '"format": 3')
    (dataset_directory / "plan/plan.npz").unlink()
    with pytest.raises(UserError, match="Upgrade"):
        open_dataset(dataset_directory)


@pytest.mark.parametrize("name", ["dataset.json", "plan/plan.npz", "panoramas/ground.json"])
@pytest.mark.parametrize("size", [0, 300])
def test_verify_names_truncated_file(run_cli, dataset_directory, name, size):
    os.truncate(dataset_directory / name, size)
    assert name in get_error_line(run_cli("verify", dataset_directory))


def test_plan_recreates_missing_plan_file(run_cli, dataset_directory, require_blender):
    (dataset_directory / "plan/plan.npz").unlink()
    assert "plan.npz is missing" in get_error_line(run_cli("status", dataset_directory))
    assert run_cli("plan", dataset_directory.with_name("library"), dataset_directory).exit_code == 0
    assert open_dataset(dataset_directory).shards.tolist() == [0]


def test_id_with_path_separator_is_rejected(run_cli, dataset_directory):
    replace_text(dataset_directory / "dataset.json", '"id": "', '"id": "../')
    assert "models.0.asset.id" in get_error_line(run_cli("verify", dataset_directory))


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [("shards", "digest", b"../../x"), ("shards", "engine", 9), ("lightings", "yaw_deg", 360)],
)
def test_invalid_plan_value_is_rejected(run_cli, dataset_directory, table, column, value):
    tables = dict(np.load(path := dataset_directory / "plan/plan.npz"))
    tables[table][column][0] = value
    np.savez(path, **tables)
    assert "plan.npz is corrupt" in get_error_line(run_cli("status", dataset_directory))


@pytest.mark.parametrize("name", ["plan.npz", "backdrop.npy", "illumination.npy", "sky.npz"])
def test_arrays_are_never_unpickled(run_cli, dataset_directory, tmp_path, name):
    probe = np.array([PickleProbe(tmp_path / "unpickled")])
    (path,) = dataset_directory.rglob(name)
    if path.suffix == ".npy":
        np.save(path, probe)
    else:
        np.savez(path, shards=probe, smooth_flux=probe)
    result = run_cli("verify", dataset_directory)
    assert result.exit_code == 1
    assert name in result.stdout + result.stderr
    assert not (tmp_path / "unpickled").exists()


def test_plan_restores_panorama_that_verify_rejects(run_cli, dataset_directory, require_blender):
    (path,) = dataset_directory.rglob("backdrop.npy")
    expected = np.load(path)
    os.truncate(path, 1000)
    assert "`shadeforge plan`" in get_error_line(run_cli("verify", dataset_directory))
    assert run_cli("plan", dataset_directory.with_name("library"), dataset_directory).exit_code == 0
    np.testing.assert_allclose(np.load(path), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("modify", "compression", "reason"),
    [
        (enlarge_data_window, zipfile.ZIP_STORED, "too large|limit|exceed"),
        (lambda _: encode_exr(np.ones((3, 3, 3))), zipfile.ZIP_STORED, r"shape \(3, 3, 3\)"),
        (bytes, zipfile.ZIP_DEFLATED, "compressed"),
    ],
)
def test_invalid_member_is_rejected(dataset_directory, shard_path, modify, compression, reason):
    with zipfile.ZipFile(shard_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(shard_path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, modify(content) if "shading" in name else content)
    with pytest.raises(UserError, match=reason):
        next(open_dataset(dataset_directory).renders())


def test_corrupt_shard_error_names_repair_command(run_cli, dataset_directory, shard_path, tmp_path):
    os.truncate(shard_path, 1000)
    result = run_cli("preview", dataset_directory, tmp_path / "sheet.png")
    assert "`shadeforge verify`" in get_error_line(result)


def test_shard_in_wrong_directory_counts_as_missing(dataset_directory, shard_path):
    shard_path.parent.rename(shard_path.parent.with_name("other_model"))
    assert not len(open_dataset(dataset_directory).shards)


@pytest.mark.parametrize("name", ["shards", "set-aside"])
def test_verify_moves_no_file_through_symlink(
    run_cli, dataset_directory, shard_path, tmp_path, name
):
    os.truncate(shard_path, 10)
    (dataset_directory / name).mkdir(exist_ok=True)
    external_directory = (dataset_directory / name).rename(tmp_path / "external")
    (dataset_directory / name).symlink_to(external_directory)
    expected = sorted(external_directory.rglob("*"))
    assert "1 could not be" in get_error_line(run_cli("verify", dataset_directory))
    assert sorted(external_directory.rglob("*")) == expected
