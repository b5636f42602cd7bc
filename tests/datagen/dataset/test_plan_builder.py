"""Sampling a plan, and partitioning it. These tests need no files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from assets_manifest.schema import Model, Panorama
from datagen.dataset.config import PRESETS, DatasetSettings
from datagen.dataset.cost_model import estimate_core_seconds, get_part_mask
from datagen.dataset.manifest import DatasetManifest, ModelEntry, PanoramaEntry
from datagen.dataset.metadata import DatasetMetadata
from datagen.dataset.plan import ENGINES, Plan
from datagen.dataset.plan_builder import extend_plan
from datagen.dataset.planner import merge_entries

ASSET_FIELDS = {"file": "", "sha256": "0" * 64, "split": "train"}


class PlannedRender(NamedTuple):
    model_id: str
    pose_seed: int
    model_yaw_deg: float
    panorama_id: str
    light_yaw_deg: int


def make_model_entries(numbers, **fields):
    defaults = ASSET_FIELDS | {"height_m": 1.8}
    return [
        ModelEntry(asset=Model(**defaults | {"id": f"m{number}", "group": f"m{number}"} | fields))
        for number in numbers
    ]


def make_manifest(model_numbers, panorama_numbers, **settings):
    fields = ASSET_FIELDS | {"lighting": "sunny", "width_px": 64, "group": ""}
    return DatasetManifest(
        settings=DatasetSettings(**settings),
        library="",
        models=make_model_entries(model_numbers),
        panoramas=[
            PanoramaEntry(asset=Panorama(id=f"p{number}", **fields)) for number in panorama_numbers
        ],
    )


def list_renders(manifest, plan=None):
    plan = plan or extend_plan(Plan(), manifest)
    poses = np.repeat(plan.shards[["model", "pose_seed", "yaw_deg"]], plan.shards["count"])
    return [
        PlannedRender(
            manifest.models[model].asset.id, *pose, manifest.panoramas[panorama].asset.id, yaw_deg
        )
        for (model, *pose), (panorama, yaw_deg) in zip(
            poses.tolist(), plan.lightings.tolist(), strict=True
        )
    ]


def list_validation_ids(entries):
    return [entry.asset.id for entry in entries if entry.validation]


@given(st.permutations(range(3)), st.permutations(range(5)), st.integers(2, 60))
def test_renders_do_not_depend_on_asset_order_or_engine(models, panoramas, lightings):
    expected = make_manifest(range(3), range(5), lightings=lightings, engine="transport")
    actual = make_manifest(models, panoramas, lightings=lightings, engine="cycles", samples=3)
    assert set(list_renders(actual)) == set(list_renders(expected))


@pytest.mark.parametrize("lightings", [2, 7, 40, 60])
def test_renders_are_distinct_and_on_yaw_steps(lightings):
    renders = list_renders(make_manifest(range(3), range(5), lightings=lightings))
    assert len(renders) == 3 * 4 * min(lightings, 5 * 8)
    assert len(set(renders)) == len(renders)
    assert {render.model_yaw_deg % 45 for render in renders} == {0}
    assert {render.light_yaw_deg % 45 for render in renders} == {0}


def test_seed_changes_renders():
    first, second = (list_renders(make_manifest([0], range(5), seed=seed)) for seed in (0, 1))
    assert set(first).isdisjoint(second)


@given(st.integers(1, 4), st.integers(1, 9), st.integers(2, 90))
def test_extending_appends_only_missing_renders(model_count, panorama_count, lightings):
    original = extend_plan(Plan(), make_manifest([0], [0], lightings=lightings))
    manifest = make_manifest(
        range(model_count), range(panorama_count), lightings=lightings + 3, poses=5
    )
    extended = extend_plan(original, manifest)
    renders = list_renders(manifest, extended)
    assert (extended.shards[: len(original.shards)] == original.shards).all()
    assert len(set(renders)) == len(renders)
    assert set(renders) >= set(list_renders(manifest))
    assert len(set(extended.shards["digest"])) == len(extend_plan(extended, manifest).shards)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "transport"),
        ({"samples": 4, "lightings": 7}, "cycles"),
        ({"samples": 4, "lightings": 8}, "transport"),  # 3.5 s / (0.49 s - 0.03 s) = 7.6
        ({"materials": "keep"}, "transport"),
        ({"size": "1600x1200"}, "cycles"),
    ],
)
def test_auto_selects_faster_supported_engine(settings, expected):
    plan = extend_plan(Plan(), make_manifest([0], range(30), **settings))
    assert {ENGINES[index] for index in plan.shards["engine"]} == {expected}


def test_paper_preset_uses_half_of_panoramas_at_four_yaws():
    renders = list_renders(make_manifest([0], range(10), **PRESETS["paper"]))
    assert len(renders) == 5 * 4 * 4
    assert len({render.panorama_id for render in renders}) == 5
    assert len({render.model_yaw_deg for render in renders}) == 4


@given(st.integers(1, 12), st.integers(1, 3))
def test_parts_are_disjoint_and_balanced(part_count, initial_panorama_count):
    manifest = make_manifest(range(5), range(9), engine="cycles")
    initial = manifest.replace(panoramas=manifest.panoramas[:initial_panorama_count])
    metadata = DatasetMetadata(
        Path("unused"), manifest, extend_plan(extend_plan(Plan(), initial), manifest)
    )
    masks = np.array(
        [get_part_mask(metadata, f"{index + 1}/{part_count}") for index in range(part_count)]
    )
    costs = estimate_core_seconds(metadata)
    assert (masks.sum(axis=0) == 1).all()
    assert np.ptp(masks @ costs) <= 2 * costs.max()
    assert (get_part_mask(metadata, f"0/{part_count}") == masks[-1]).all()


@pytest.mark.parametrize(("group_count", "expected"), [(9, 0), (10, 1), (25, 2)])
def test_one_in_ten_groups_is_held_out(group_count, expected):
    entries = merge_entries([], make_model_entries(range(group_count)))
    assert len(list_validation_ids(entries)) == expected


def test_only_new_groups_are_held_out():
    previous = merge_entries([], make_model_entries(range(9)))
    assert list_validation_ids(merge_entries(previous, make_model_entries(range(10)))) == ["m9"]


def test_new_asset_of_validation_group_is_held_out():
    library_entries = make_model_entries(range(10))
    previous = merge_entries([], library_entries)
    (group,) = list_validation_ids(previous)
    entries = merge_entries(previous, library_entries + make_model_entries([10], group=group))
    assert list_validation_ids(entries) == [group, "m10"]


def test_test_assets_are_never_held_out():
    assert not list_validation_ids(merge_entries([], make_model_entries(range(20), split="test")))


def test_changed_asset_is_retired_and_keeps_its_index():
    previous = merge_entries([], make_model_entries([0, 1]))
    library_entries = make_model_entries([0], height_m=1.5) + make_model_entries([1])
    entries = merge_entries(previous, library_entries)
    states = [(entry.asset.id, entry.asset.height_m, entry.retired) for entry in entries]
    assert states == [("m0", 1.8, True), ("m1", 1.8, False), ("m0", 1.5, False)]
