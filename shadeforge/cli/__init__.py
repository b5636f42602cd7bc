"""The command line. It parses arguments and prints; the library does the work."""

from shadeforge.cli.dispatch import main, run_process

__all__ = ["main", "run_process"]
