"""`shadeforge completion`: shell scripts derived from the command table and the signatures."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from shadeforge.cli.arguments import list_options
from shadeforge.cli.dispatch import COMMANDS, LOG_LEVELS, load_command

# Both shells run this function. It prints nothing where a file name is expected.
CANDIDATES_FUNCTION = """\
_shadeforge_list_candidates() {
  # $1: the words after the program name. $2: the previous word. $3: the current word.
  case "$1 " in
%s
  esac
}
"""
SHELL_HOOKS = {
    "bash": """\
_shadeforge() {
  local candidates
  candidates=$(_shadeforge_list_candidates "${COMP_WORDS[*]:1:COMP_CWORD-1}" "$3" "$2")
  mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$2")
}
complete -o default -F _shadeforge shadeforge""",
    "zsh": """\
_shadeforge() {
  local candidates
  candidates=$(_shadeforge_list_candidates "${words[2,CURRENT-1]}" "$words[CURRENT-1]" "$PREFIX")
  compadd -- ${=candidates} || _files
}
compdef _shadeforge shadeforge""",
}


def run_completion(shell: Literal["bash", "zsh"], /) -> None:
    """Print a script that completes commands, flags and their choices.

    Save it, and source it from ~/.bashrc, or from ~/.zshrc after compinit. Pressing Tab then starts
    no Python process. Save it again after an upgrade.

    Args:
        shell: The shell to write the script for.
    """
    print(CANDIDATES_FUNCTION % "\n".join(_generate_cases()) + SHELL_HOOKS[shell])


def list_flags(command: str) -> dict[str, list[str]]:
    """Return each flag of `command` with its choices, which are empty for a free-form value."""
    flags: dict[str, list[str]] = {"--help": [], **{flag: [] for flag in LOG_LEVELS}}
    for name, annotation in list_options(load_command(command)):
        parts = list(_flatten_annotation(annotation))
        # tyro.conf.arg(name=...) renames a flag whose name is a Python keyword.
        aliases = (getattr(part, "name", None) for part in parts)
        flag = next((alias for alias in aliases if isinstance(alias, str)), name).replace("_", "-")
        literals = (part for part in parts if get_origin(part) is Literal)
        flags[f"--{flag}"] = [str(choice) for literal in literals for choice in get_args(literal)]
        if bool in parts:
            flags[f"--no-{flag}"] = []
    return flags


def _flatten_annotation(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and, recursively, its type arguments and metadata."""
    yield annotation
    if get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from _flatten_annotation(argument)


def _generate_cases() -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for command in COMMANDS:
        group, _, subcommand = command.partition(" ")
        groups.setdefault(group, []).extend(subcommand.split())
    yield f'    " ") echo "{" ".join(groups)} --help --version" ;;'
    for group, subcommands in groups.items():
        if subcommands:
            yield f'    "{group} ") echo "{" ".join(subcommands)}" ;;'
    for command in COMMANDS:
        flags = list_flags(command)
        yield f'    "{command} "*)\n      case "$2 $3" in'
        yield f'        *" -"*) echo "{" ".join(flags)}" ;;'
        for flag, choices in flags.items():
            if choices:
                yield f'        "{flag} "*) echo "{" ".join(choices)}" ;;'
        yield "      esac ;;"
