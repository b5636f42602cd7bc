"""The defaults that `--help` shows."""

import json
import re

import pytest

from shadeforge.cli.dispatch import COMMANDS


def read_option_help(run_cli, *args):
    """Return the help text of each flag, on one line."""
    text = re.sub(r"[│╭╮╰╯─]", "", run_cli(*args, "--help").stdout)
    entries = (" ".join(entry.split()) for entry in re.split(r"\n {0,2}(?=--\w)", text)[1:])
    return {entry.split()[0].rstrip(","): entry for entry in entries}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_no_none_or_empty_default(run_cli, command):
    text = run_cli(*command.split(), "--help").stdout
    assert text.startswith(f"usage: shadeforge {command}")
    assert not re.search(r"\bNone\b|\(default:\s*\)", text)


@pytest.mark.parametrize(
    "command_line",
    ["train", "train --preset paper", "train --model=parametric", "train --model dovenet"],
)
def test_train_help_shows_resolved_values(run_cli, command_line):
    args = command_line.split()
    resolved = json.loads(run_cli(*args, "data", "run", "--print-config").stdout)
    option_help = read_option_help(run_cli, *args)
    for name in ("steps", "batch", "optimizer", "learning_rate", "recolour"):
        assert f"(default: {resolved[name]})" in option_help[f"--{name.replace('_', '-')}"]


def test_train_help_marks_option_that_model_does_not_use(run_cli):
    assert "not used by sidnet-small" in read_option_help(run_cli, "train")["--width"]


@pytest.mark.parametrize(
    ("command_line", "expected_default"), [("plan", "matte"), ("plan --preset photo", "keep")]
)
def test_plan_help_follows_preset(run_cli, command_line, expected_default):
    option_help = read_option_help(run_cli, *command_line.split())
    assert f"(default: {expected_default})" in option_help["--materials"]


def test_invalid_model_is_reported_by_parser(run_cli):
    assert "--model: expected" in run_cli("train", "data", "run", "--model", "unknown").stderr
