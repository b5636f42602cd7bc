"""Formatting of counts, durations, sizes and name lists for messages."""

from collections.abc import Sequence

MAX_LISTED_NAMES = 5


def format_count(count: int, noun: str) -> str:
    """Return "1 shard" or "1,024 shards"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(seconds: float) -> str:
    import humanize

    return humanize.precisedelta(
        round(seconds), minimum_unit="seconds" if seconds < 3600 else "minutes", format="%.0f"
    )


def format_size(byte_count: float) -> str:
    import humanize

    return humanize.naturalsize(byte_count)


def format_names(names: Sequence[str]) -> str:
    """List the first MAX_LISTED_NAMES names, and count the others."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
