"""The completion scripts, run by real shells."""

import re
import shlex
import shutil
import subprocess

import pytest

from shadeforge.cli.commands.completion import list_flags
from shadeforge.cli.dispatch import COMMANDS, LOG_LEVELS

# Each driver sets its shell's completion variables, and calls the registered function.
DRIVERS = {
    "bash": """
        {script}
        COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        read -r _ _ _ _ function _ < <(complete -p shadeforge)
        "$function" shadeforge "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """,
    "zsh": """
        compdef() {{ registered=$1 }}
        compadd() {{ shift; print -r -- ${{(M)@:#$PREFIX*}} }}
        {script}
        words=({words}); CURRENT=$#words; PREFIX=$words[-1]
        $registered
    """,
}


@pytest.mark.parametrize("shell", DRIVERS)
@pytest.mark.parametrize(
    ("command_line", "expected_candidates"),
    [
        ("re", ["render", "report"]),
        ("ass", ["assets"]),
        ("assets f", ["figures", "fetch"]),
        ("assets add lib --li", ["--licence", "--lighting"]),
        ("annotate lib --imp", ["--import"]),
        ("apply a b c --no-res", ["--no-restraint"]),
        ("plan lib data --preset ", ["paper", "photo"]),
        ("export data out --format i", ["iharmony4", "illumharmony"]),
        ("render ", []),
    ],
)
def test_shell_completes_command_line(run_cli, shell, command_line, expected_candidates):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    words = shlex.join(["shadeforge", *command_line.split(" ")])
    driver = DRIVERS[shell].format(script=run_cli("completion", shell).stdout, words=words)
    result = subprocess.run([shell, "-c", driver], capture_output=True, text=True, check=True)
    assert sorted(result.stdout.split()) == sorted(expected_candidates)


@pytest.mark.parametrize("command", COMMANDS)
def test_completed_flags_match_help(run_cli, command):
    text = re.sub(r"[│╭╮╰╯─]", "", run_cli(*command.split(), "--help").stdout)
    entries = re.findall(r"^ {0,2}(?:-h, )?(--\w[\w-]*)(?:, (--[\w-]+))?", text, re.MULTILINE)
    documented_flags = {flag for entry in entries for flag in entry if flag}
    assert set(list_flags(command)) - set(LOG_LEVELS) == documented_flags
