"""The links, flags, file paths and command lines of the documentation."""

import re
import shlex
from pathlib import Path

import pytest

from shadeforge.cli.arguments import bind_arguments
from shadeforge.cli.commands.completion import list_flags
from shadeforge.cli.dispatch import COMMANDS, LOG_LEVELS, load_command

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL_PAGES]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A command ends at a comment, an operator, a redirection or a closing single quote.
COMMAND_LINE = re.compile(r"(?:^|\s)shadeforge ([a-z][^#&|>'\n]*)")

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", read_prose(page))]


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def is_link_valid(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def list_command_lines(page):
    """Return the arguments of each command in shell blocks, and in code spans that have any."""
    blocks = CODE_BLOCK.findall(page.read_text(encoding="utf-8"))
    scripts = [code.replace("\\\n", " ") for language, code in blocks if language in ("", "sh")]
    spans = [
        span for span in list_code_spans(page) if span.removeprefix("shadeforge ") not in COMMANDS
    ]
    return [line.strip() for code in scripts + spans for line in COMMAND_LINE.findall(code)]


def parse_command_line(command_line):
    """Raise SystemExit or UserError if `command_line` is invalid. The command does not run."""
    name = next(name for name in COMMANDS if f"{command_line} ".startswith(f"{name} "))
    args = shlex.split(command_line.removeprefix(name))
    args = [arg for arg in args if arg not in LOG_LEVELS]
    try:
        bind_arguments(load_command(name), f"shadeforge {name}", args)
    except SystemExit as exit_request:
        if exit_request.code:  # --help exits with status 0
            raise


@for_each_page
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))
    assert [link for link in links if not is_link_valid(page, link)] == []


def test_readme_links_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in MANUAL_PAGES if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize(
    "command_line", sorted({line for page in PAGES for line in list_command_lines(page)})
)
def test_command_line_parses(command_line):
    parse_command_line(command_line)


@for_each_page
def test_flags_in_prose_exist(page):
    """A span that starts with a command has that command's flags."""
    unknown_flags = [
        (name, flag)
        for span in list_code_spans(page)
        for name in COMMANDS
        if span.startswith(f"{name} ")
        for flag in re.findall(r"--[\w-]+", span)
        if flag not in list_flags(name)
    ]
    assert unknown_flags == []


@for_each_page
def test_referenced_source_files_exist(page):
    text = page.read_text(encoding="utf-8")
    directories = "benchmarks|datagen|docker|examples|harmonize|scripts|tests"
    paths = re.findall(rf"(?<![\w/])(?:{directories})/[\w./-]*\w", text)
    paths += [f"benchmarks/{name}" for name in re.findall(r"-m benchmarks\.(\w+)", text)]
    assert [path for path in paths if not any(ROOT.glob(f"{path}*"))] == []
