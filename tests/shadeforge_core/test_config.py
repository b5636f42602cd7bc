from typing import Literal

import pytest

from shadeforge_core.config import FrozenModel
from shadeforge_core.errors import ConfigError, UnsupportedFormatError


class ExampleConfig(FrozenModel):
    format: int = 1
    licence: str = ""
    split: Literal["train", "test"] = "train"


def test_toml_keys_and_choices_are_case_insensitive(tmp_path):
    (tmp_path / "config.toml").write_text('Split = " TEST"', encoding="utf-8-sig")
    assert ExampleConfig.load(tmp_path / "config.toml").split == "test"


def test_misspelled_field_gets_suggestion():
    with pytest.raises(ConfigError, match=r"license is not a known field\. Did you mean licence"):
        ExampleConfig.parse({"license": "MIT"}, "config")


def test_newer_format_is_rejected():
    with pytest.raises(UnsupportedFormatError, match="format 2"):
        ExampleConfig.parse({"format": 2, "new_field": 0}, "config")
