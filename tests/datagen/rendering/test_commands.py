import json
import shutil
from importlib.metadata import version

import imageio.v3 as iio
import numpy as np

from assets_manifest.library import Library
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.shard import read_shard_info
from tests.support.shard_files import list_shard_paths, read_shard_files


def test_status_counts_rendered_part(run_cli, planned_dataset):
    assert "on cpu" in run_cli("render", planned_dataset, "--part", "2/5", "--device", "cpu").stderr
    status = json.loads(run_cli("status", planned_dataset, "--json").stdout)
    assert (status["planned"], status["rendered"], status["failed"]) == (90, 18, 0)
    assert sum(counts["rendered"] for counts in status["classes"].values()) == 18
    assert status["splits"]["test"]["planned"] == 18
    assert status["time_left_s"] > 0
    assert "left at that rate" in run_cli("status", planned_dataset).stdout


def test_shard_records_device_and_blender_version(reference_dataset):
    info = read_shard_info(list_shard_paths(reference_dataset)[0])
    assert info.device == "cpu"
    assert info.versions["bpy"] == version("bpy")


def test_corrupt_model_fails_only_its_shard(run_cli, rendered_dataset):
    metadata = DatasetMetadata.load(rendered_dataset)
    failing_spec, valid_spec = metadata.get_shard_spec(0), metadata.get_shard_spec(14)
    failing_spec.path.unlink()
    valid_spec.path.unlink()
    library = Library(rendered_dataset.with_name("library"))
    library.get_prepared_path(failing_spec.model).write_bytes(b"not a blend file")

    result = run_cli("render", rendered_dataset, "--device", "cpu", "--workers", 1)
    assert "1 of 2 shards" in result.stderr
    assert valid_spec.path.exists()
    assert str(metadata.get_failure_path(0)) in result.stderr
    assert "corrupt" in metadata.get_failure_path(0).read_text()
    assert json.loads(run_cli("status", rendered_dataset, "--json").stdout)["failed"] == 6

    library.get_prepared_path(failing_spec.model).unlink()
    assert run_cli("render", rendered_dataset, "--device", "cpu").exit_code == 0
    assert not metadata.get_failure_path(0).exists()


def test_verify_quarantines_corrupt_shards_and_render_replaces_them(
    run_cli, rendered_dataset, reference_dataset
):
    truncated, bit_flipped, overwritten, valid = list_shard_paths(rendered_dataset)[:4]
    truncated.write_bytes(truncated.read_bytes()[:2000])
    payload = bytearray(bit_flipped.read_bytes())
    payload[len(payload) // 2] ^= 1
    bit_flipped.write_bytes(payload)
    shutil.copy(valid, overwritten)

    assert "3 of 15 shards" in run_cli("verify", rendered_dataset).stderr
    quarantined_names = {path.name for path in (rendered_dataset / "set-aside").iterdir()}
    assert quarantined_names == {truncated.name, bit_flipped.name, overwritten.name}
    run_cli("render", rendered_dataset, "--device", "cpu")
    assert read_shard_files(rendered_dataset) == read_shard_files(reference_dataset)


def test_verify_against_cycles_reports_error_and_draws_worst(run_cli, tiny_dataset, tmp_path):
    options = ("--against-cycles", 2, "--samples", 256, "--picture", tmp_path / "worst.png")
    lines = run_cli("verify", tiny_dataset, *options, "--device", "cpu").stdout.splitlines()
    _, render_count, _, lowest_db, *_ = next(line for line in lines if line[:3] == "all").split()
    assert render_count == "2"
    assert float(lowest_db) > 36
    # The sheet's columns are stored, reference and difference. Equal pixels are mid-gray there.
    difference_panel = np.array_split(iio.imread(tmp_path / "worst.png"), 6, axis=1)[2]
    assert np.median(difference_panel) == 128


def test_quiet_suppresses_log_lines(run_cli, rendered_dataset):
    list_shard_paths(rendered_dataset)[0].unlink()
    assert run_cli("render", rendered_dataset, "--device", "cpu", "--quiet").stderr == ""
