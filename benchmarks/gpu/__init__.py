"""Checks and timings on a GPU node. Run `python -m benchmarks.gpu --help`."""
