import json
import shutil
import signal
import subprocess
import sys

import imageio.v3 as iio
import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from datagen.formats.export import export_dataset
from datagen.formats.illumharmony.exporter import assign_panorama_names
from shadeforge import open_dataset
from tests.support.cli_errors import get_error_line
from tests.support.polling import wait_until


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def iharmony4_export(tiny_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("iharmony4")
    export_dataset(tiny_dataset, directory, "iharmony4", worker_count=1)
    return directory


@pytest.mark.parametrize("split", ["train", "test"])
def test_iharmony4_files_follow_loader_conventions(tiny_dataset, iharmony4_export, split):
    subset_directory = iharmony4_export / "shadeforge"
    names = (subset_directory / f"shadeforge_{split}.txt").read_text().split()
    merged_list = (iharmony4_export / f"IHD_{split}.txt").read_text().split()
    assert merged_list == [f"shadeforge/composite_images/{name}" for name in names]
    records = map(json.loads, (iharmony4_export / "tuples.jsonl").read_text().splitlines())
    records = [record for record in records if record["split"] == split]
    tuples = open_dataset(tiny_dataset).tuples(split)
    for name, sample, record in zip(names, tuples, records, strict=True):
        real_stem, mask_number, _ = name.split("_")
        mask = iio.imread(subset_directory / f"masks/{real_stem}_{mask_number}.png")
        real = iio.imread(subset_directory / f"real_images/{real_stem}.jpg") / 255
        composite = iio.imread(subset_directory / "composite_images" / name) / 255
        assert set(np.unique(mask)) == {0, 255}
        assert (mask > 0).sum() == pytest.approx(sample.mask.sum(), rel=0.1)
        assert np.abs(composite - sample.composite).mean() < 0.006
        assert np.abs(real - sample.target)[mask > 0].mean() < 0.01
        assert np.abs(real - composite)[mask == 0].max() < 0.05
        assert record["id"] == real_stem
        assert record["panorama"] == sample.panorama


def test_evaluate_scores_iharmony4_export(run_cli, run_export, paper_dataset, output_directory):
    run_export(paper_dataset, "iharmony4")
    result = run_cli("evaluate", output_directory, "--size", "full", "--json", "--lpips", "off")
    expected_errors = [
        np.square(255 * (sample.composite - sample.target))[sample.mask > 0.5].mean()
        for sample in open_dataset(paper_dataset).tuples("test")
    ]
    actual = json.loads(result.stdout)["composite"]["all"]["fmse"]
    assert actual == pytest.approx(np.mean(expected_errors), rel=0.05)


@pytest.mark.parametrize(("shadow", "options"), [("layer", []), ("target", ["--shadow"])])
def test_webdataset_library_reads_every_tuple(
    run_export, paper_dataset, output_directory, shadow, options
):
    assert run_export(paper_dataset, "webdataset", *options).exit_code == 0
    for split in ("train", "test"):
        tuples = open_dataset(paper_dataset).tuples(split, shadow=shadow)
        unread_samples = {sample.name: sample for sample in tuples}
        shard_paths = sorted(map(str, (output_directory / split).glob("*.tar")))
        for item in webdataset.WebDataset(shard_paths, shardshuffle=False).decode("rgb"):
            sample = unread_samples.pop(item["__key__"])
            for name in ("composite", "target", "background", "shadow"):
                assert np.abs(item[f"{name}.png"] - getattr(sample, name).clip(0)).max() < 0.002
            assert np.abs(item["mask.png"][..., 0] - sample.mask).max() < 0.002
            assert np.abs(item["albedo.png"] ** 2.2 - sample.albedo).max() < 0.005
            expected_shading = (0.588 * sample.shading).clip(max=1)
            assert np.abs(item["shading.png"] ** 2.2 - expected_shading).max() < 0.005
            assert (item["illumination.npy"] == sample.illumination).all()
            assert item["json"]["foot_azimuth_deg"] == sample.foot_azimuth_deg
            assert sample.shadow.max() > 0.2
            is_darkened = (item["composite.png"] > item["target.png"])[sample.mask == 0].any()
            assert is_darkened == (shadow == "target")
        assert not unread_samples


def test_shadow_darkens_only_real_image(run_export, paper_dataset, output_directory):
    assert "outside the mask" in run_export(paper_dataset, "iharmony4", "--shadow").stderr
    sample = open_dataset(paper_dataset).tuples("test", shadow="target")[0]
    subset_directory = output_directory / "shadeforge"
    real = iio.imread(subset_directory / "real_images/test0000000.jpg") / 255
    composite = iio.imread(subset_directory / "composite_images/test0000000_1_1.jpg") / 255
    is_shadowed = (sample.shadow.min(axis=2) > 0.1) & (sample.mask == 0)
    assert np.abs(real - sample.target)[is_shadowed].mean() < 0.01
    assert (composite - real)[is_shadowed].mean() > 0.01


@pytest.mark.parametrize(
    ("format_name", "message"),
    [("illumharmony", "cannot store shadows"), ("iharmony4", "stores no shadows")],
)
def test_unavailable_shadow_is_rejected(
    run_export, tiny_dataset, output_directory, format_name, message
):
    assert message in get_error_line(run_export(tiny_dataset, format_name, "--shadow"))
    assert not output_directory.exists()


@pytest.mark.parametrize("format_name", ["illumharmony", "iharmony4", "webdataset"])
def test_second_run_writes_only_missing_files(
    run_export, paper_dataset, output_directory, format_name
):
    run_export(paper_dataset, format_name)
    expected_files = read_files(output_directory)
    deleted_path, *_, kept_path = sorted(
        output_directory / path
        for path in expected_files
        if path.suffix in (".png", ".jpg", ".tar")
    )
    modification_time_ns = kept_path.stat().st_mtime_ns
    assert "already has all 16 tuples" in run_export(paper_dataset, format_name).stdout
    deleted_path.unlink()
    assert "Exported 16 tuples (8 train, 8 test)" in run_export(paper_dataset, format_name).stdout
    assert read_files(output_directory) == expected_files
    assert kept_path.stat().st_mtime_ns == modification_time_ns


def test_terminated_parallel_export_resumes_to_same_bytes(
    run_export, tiny_dataset, iharmony4_export, output_directory
):
    args = ["export", tiny_dataset, output_directory, "--format", "iharmony4", "--workers", "2"]
    with subprocess.Popen([sys.executable, "-m", "shadeforge", *args]) as process:
        wait_until(lambda: any(output_directory.glob("*/masks/*.png")))
        process.send_signal(signal.SIGTERM)
    assert run_export(tiny_dataset, "iharmony4").exit_code == 0
    assert read_files(output_directory) == read_files(iharmony4_export)


def test_resumed_export_ignores_later_shards(run_export, paper_dataset_copy, tmp_path):
    shutil.move(paper_dataset_copy / "shards/test", tmp_path / "later")
    assert "8 planned renders were missing" in run_export(paper_dataset_copy, "iharmony4").stderr
    shutil.move(tmp_path / "later", paper_dataset_copy / "shards/test")
    assert "already has all 8 tuples" in run_export(paper_dataset_copy, "iharmony4").stdout


def test_resuming_in_another_format_is_rejected(run_export, paper_dataset):
    run_export(paper_dataset, "iharmony4")
    assert "another --format" in get_error_line(run_export(paper_dataset, "webdataset"))


def test_resuming_after_ground_edit_is_rejected(run_export, paper_dataset_copy):
    run_export(paper_dataset_copy, "iharmony4")
    ground_path = paper_dataset_copy / "panoramas/ground.json"
    ground_path.write_text(ground_path.read_text().replace("150", "100"))
    assert "other tuples" in get_error_line(run_export(paper_dataset_copy, "iharmony4"))


@pytest.mark.parametrize("name", [".", "dataset.json"])
def test_export_refuses_to_overwrite_other_data(run_export, paper_dataset_copy, name):
    result = run_export(paper_dataset_copy, "iharmony4", directory=paper_dataset_copy / name)
    assert "Choose a new directory" in get_error_line(result)


def test_worker_reports_corrupt_shard(run_cli, paper_dataset_copy, output_directory):
    (shard_path,) = paper_dataset_copy.glob("shards/test/*/*.zip")
    shard_path.write_bytes(shard_path.read_bytes()[:1000])
    options = "--format", "iharmony4", "--workers", 2
    result = run_cli("export", paper_dataset_copy, output_directory, *options)
    assert f"{shard_path} is corrupt" in get_error_line(result)


@given(st.lists(st.text("ab_1", min_size=1, max_size=3), unique=True))
def test_panorama_names_are_prefix_free(panorama_ids):
    names = assign_panorama_names(dict(enumerate(panorama_ids))).values()
    for name in names:
        assert sum(other.startswith(name) for other in names) == 1
