import numpy as np

from harmonize.evaluation.results import ScoredExample, summarize_scores
from harmonize.evaluation.sources import ExampleInfo


def estimate_interval(values):
    """Each row of `values` is a group, and each value has its own panorama."""
    examples = [
        ScoredExample(
            ExampleInfo(0, "", "sunny", f"location{row}", {"panorama": f"{row}-{column}"}),
            {"composite": {"fpsnr": value}},
        )
        for (row, column), value in np.ndenumerate(values)
    ]
    return summarize_scores(examples).estimates["composite"]["fpsnr"].interval


def test_intervals_have_nominal_coverage_with_correlated_groups():
    rng = np.random.default_rng(0)
    intervals = [
        estimate_interval(rng.normal(20, 2, (8, 1)) + rng.normal(0, 0.5, (8, 10)))
        for _ in range(100)
    ]
    assert 0.9 <= np.mean([low < 20 < high for low, high in intervals]) < 1


def test_panoramas_of_one_location_give_no_interval():
    assert estimate_interval(np.array([[18.0, 19.0, 20.0, 21.0]])) is None
