"""The framings of a rendered person."""

import numpy as np
import pytest

from datagen.dataset.metadata import DatasetMetadata


@pytest.mark.parametrize(("framing", "min_coverage"), [("half", 0.1), ("portrait", 0.2)])
def test_person_covers_enough_of_the_frame(figure_library, dataset_factory, framing, min_coverage):
    settings = {"framing": framing, "engine": "cycles", "samples": 1, "lightings": 2}
    coverages = [
        sample.mask.mean()
        for seed in range(3)
        for sample in dataset_factory(figure_library, **settings, seed=seed).tuples("train")
    ]
    assert np.mean(coverages) >= min_coverage


def test_photo_preset_plans_every_framing(figure_library, run_cli, tmp_path):
    result = run_cli("plan", figure_library.directory, tmp_path, "--preset", "photo", "--poses", 3)
    assert "24 usable tuples" in result.stdout
    assert sorted(DatasetMetadata.load(tmp_path).plan.shards["framing"]) == [0, 1, 2]


def test_plan_notes_an_enlarged_panorama(figure_library, run_cli, tmp_path):
    result = run_cli("plan", figure_library.directory, tmp_path, "--pitch-range-deg", -20, -10)
    assert "enlarge 1 of 1 panoramas more than 2 times" in result.stderr
