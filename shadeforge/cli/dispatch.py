"""Selecting a command, importing only that, and converting errors to exit codes."""

import atexit
import difflib
import gc
import io
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from shadeforge.cli.output import configure_output, format_error, format_os_error, print_error
from shadeforge_core.errors import InvalidArgumentError, UserError

COMMANDS = {
    "demo": ("demo:run_demo", "Run the whole flow on built-in assets and write a report."),
    "doctor": ("doctor:run_doctor", "Check this machine: libraries, devices, a render, torch."),
    "assets add": ("assets:run_assets_add", "Add models and panoramas to a library."),
    "assets figures": ("assets:run_assets_figures", "Add built-in figures and panoramas."),
    "assets places": ("assets:run_assets_places", "Render procedural panoramas for training."),
    "assets fetch": ("fetch:run_assets_fetch", "Download panoramas from Poly Haven."),
    "assets list": ("assets:run_assets_list", "List a library's assets."),
    "assets split": ("splits:run_assets_split", "Set splits from lists of ids."),
    "assets check": ("assets:run_assets_check", "Find missing files, duplicates and split leaks."),
    "annotate": ("annotate:run_annotate", "Mark the ground in a library's panoramas."),
    "plan": ("plan:run_plan", "Choose the poses and lightings of a dataset."),
    "render": ("render:run_render", "Render a dataset's missing shards."),
    "submit": ("submit:run_submit", "Render as a Slurm job array."),
    "status": ("status:run_status", "Show a dataset's rendering progress."),
    "verify": ("verify:run_verify", "Check shards, and quarantine corrupt ones."),
    "preview": ("preview:run_preview", "Draw a contact sheet of a dataset."),
    "report": ("report:run_report", "Describe a dataset in one HTML page."),
    "export": ("export:run_export", "Write a dataset as iHarmony4, IllumHarmony or WebDataset."),
    "import": ("import_dataset:run_import", "Import the IllumHarmony dataset."),
    "train": ("train:run_train", "Train a harmonization model."),
    "evaluate": ("evaluate:run_evaluate", "Score a model on a dataset's test tuples."),
    "compare": ("compare:run_compare", "Score several methods in one table."),
    "segment": ("segment:run_segment", "Write the mask of the person or object in a photo."),
    "apply": ("apply:run_apply", "Harmonize a photo, or a directory of photos."),
    "studio": ("studio:run_studio", "Compose and harmonize a photo in the browser."),
    "import-weights": ("import_weights:run_import_weights", "Convert the authors' checkpoints."),
    "completion": ("completion:run_completion", "Print a completion script for bash or zsh."),
}
USAGE = "usage: shadeforge COMMAND [--help] [--verbose | --quiet]\n       shadeforge --version\n"
LOG_LEVELS = {"--verbose": "DEBUG", "--quiet": "ERROR"}
FAST_EXIT_COMMANDS = ("apply", "segment")
"""Tearing down torch's modules would take a fifth of their time."""


def run_process() -> None:
    """The entry point of the `shadeforge` process. Unlike `main`, it may end the interpreter."""
    has_succeeded = False

    @atexit.register  # before all others, so that it runs after them
    def skip_teardown() -> None:
        if has_succeeded and sys.argv[1:] and sys.argv[1] in FAST_EXIT_COMMANDS:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)

    main()
    has_succeeded = True


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr, any name prints in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # Before numpy is imported. Its matrices are small here, so that BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    args = list(sys.argv[1:] if argv is None else argv)
    log_level = next((LOG_LEVELS[arg] for arg in args if arg in LOG_LEVELS), "INFO")
    with _exit_on_sigterm(), configure_output(log_level):
        try:
            _dispatch_command([arg for arg in args if arg not in LOG_LEVELS])
        except UserError as error:
            _exit_with_error(format_error(error))
        except BrokenPipeError:  # the reader, such as `head`, has exited
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(128 + signal.SIGPIPE)
        except OSError as error:
            _exit_with_error(format_os_error(error))
        except ModuleNotFoundError as error:  # each image in docker/ omits some dependencies
            _exit_with_error(f"this command needs {error.name}, which is not installed.")
        except KeyboardInterrupt:
            _exit_with_error("interrupted.", 128 + signal.SIGINT)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, so that `finally` blocks stop workers and remove temp files."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _dispatch_command(args: list[str]) -> None:
    if args[:1] == ["help"]:
        args = [*args[1:], "--help"]
    for name in COMMANDS:
        word_count = len(name.split())
        if args[:word_count] == name.split():
            return _parse_command(name, args[word_count:])()
    if args == ["--version"]:
        from importlib.metadata import version

        return print(version("shadeforge"))
    command_args = args[: 2 if args[:1] == ["assets"] else 1]
    prefix = " ".join(arg for arg in command_args if arg not in ("-h", "--help"))
    if prefix not in ("", "assets"):
        raise InvalidArgumentError(f"`{prefix}` is not a command. {_suggest_command(prefix)}")
    print(USAGE)
    for name, (_, summary) in COMMANDS.items():
        if name.startswith(prefix):
            print(f"  {name:<16}{summary}")


def load_command(name: str) -> Callable[..., None]:
    """Import the function that implements the command `name` of COMMANDS."""
    return pkgutil.resolve_name(f"shadeforge.cli.commands.{COMMANDS[name][0]}")


def _parse_command(name: str, args: list[str]) -> Callable[[], None]:
    gc.disable()  # imports create little garbage, and collections slow them down
    try:
        from shadeforge.cli.arguments import bind_arguments

        return bind_arguments(load_command(name), f"shadeforge {name}", args)
    except SystemExit:
        gc.freeze()  # skips the collection at exit after --help
        raise
    finally:
        gc.enable()


def _suggest_command(misspelled_name: str) -> str:
    names = {spelling: name for name in COMMANDS for spelling in (name, name.split()[-1])}
    matches = difflib.get_close_matches(misspelled_name.lower(), names, n=1, cutoff=0.75)
    return f"Did you mean `{names[matches[0]]}`?" if matches else "See `shadeforge --help`."


def _exit_with_error(message: str, exit_code: int = 1) -> NoReturn:
    print_error(message)
    sys.exit(exit_code)
