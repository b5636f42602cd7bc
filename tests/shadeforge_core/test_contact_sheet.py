"""Captions of contact sheets."""

import numpy as np

from shadeforge_core.imaging.contact_sheet import build_contact_sheet, elide_text


def test_elided_text_keeps_both_ends():
    assert elide_text("rocketbox_male_adult_17", len, 11) == "rocke~lt_17"


def test_long_captions_that_differ_at_the_end_look_different():
    image = np.zeros((8, 96, 3), np.float32)
    first, second = (
        build_contact_sheet([(image, f"1.80 m\nrocketbox_construction_male_{suffix}")], 1)
        for suffix in ("01", "08")
    )
    assert not np.array_equal(first, second)
