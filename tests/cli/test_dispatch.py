import subprocess
import sys

import pytest

from shadeforge.cli.dispatch import COMMANDS


def run_python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("rendr data", "`rendr` is not a command. Did you mean `render`?"),
        ("add lib people", "Did you mean `assets add`?"),
        ("\x1b[2J", "`\\x1b[2J` is not a command"),
        ("plan lib data --poses 0", "--poses: Input should be greater"),
        ("render data --workers 0", "--workers: Input should be greater"),
        ("render data --patience-s nan", "--patience-s: Input should be"),
    ],
)
def test_invalid_command_or_value_gives_one_line(run_cli, command_line, expected_message):
    result = run_cli(*command_line.split())
    assert result.exit_code == 1
    assert result.stderr.count("\n") == 1
    assert expected_message in result.stderr


@pytest.mark.parametrize(
    ("command_line", "expected_text"),
    [
        ("plan lib", "DATASET"),
        ("render data --worker 2", "--workers"),
        ("train data run --steps 1e3", "--steps"),
        ("plan lib data --engine fast", "transport"),
    ],
)
def test_usage_error_names_argument(run_cli, command_line, expected_text):
    result = run_cli(*command_line.split())
    assert result.exit_code == 2
    assert expected_text in result.stderr


def test_missing_dependency_is_named():
    result = run_python(
        "import sys, shadeforge.cli as cli; sys.modules['torch'] = None; cli.main(['studio'])"
    )
    assert result.stderr == "error: this command needs torch, which is not installed.\n"


@pytest.mark.parametrize("command", ["render", "submit", "status", "verify"])
def test_wrong_directory_gives_one_line_with_hint(run_cli, tmp_path, command):
    (line,) = run_cli(command, tmp_path).stderr.splitlines()
    assert "is not a dataset" in line
    assert "shadeforge plan" in line


def test_help_imports_no_heavy_package():
    result = run_python(f"""
import contextlib, sys
from shadeforge.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([*command.split(), "--help"])
print("imported:", *{{"torch", "bpy", "numpy", "requests"}} & set(sys.modules))
""")
    assert result.stdout.splitlines()[-1] == "imported:"
    assert result.stdout.count("usage: shadeforge") == len(COMMANDS)


@pytest.mark.parametrize(("body", "expected_code"), [("pass", 0), ("sys.exit(3)", 3), ("1 / 0", 1)])
def test_fast_exit_keeps_output_exit_handlers_and_exit_code(body, expected_code):
    result = run_python(f"""
import atexit, sys
from shadeforge.cli import dispatch
def main():
    atexit.register(print, "handler")
    print("buffered")
    {body}
dispatch.main, sys.argv = main, ["shadeforge", "apply"]
dispatch.run_process()
""")
    assert result.stdout == "buffered\nhandler\n"
    assert result.returncode == expected_code
