"""Updating TOML tables while preserving comments, order and the letter case of keys."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from shadeforge_core.config import parse_toml

TABLE_START = re.compile(r"^(?=\[)", re.MULTILINE)
TABLE_HEADER = re.compile(r"\[(\w+)\.([\w-]+)\]")


class TableUpdate(NamedTuple):
    """Fields to set in the table `[section.name]`, which is created if it is missing."""

    section: str
    name: str
    fields: dict[str, Any]


def update_tables(text: str, updates: Sequence[TableUpdate]) -> str:
    """Return `text` with `updates` applied, or raise ValueError if that would corrupt it."""
    expected = parse_toml(text)
    for section, name, fields in updates:
        expected.setdefault(section, {}).setdefault(name, {}).update(fields)
    # tomlkit takes seconds to parse 1,000 tables, so the whole document is only a fallback for
    # headers that TABLE_HEADER does not match.
    for apply_updates in (_update_each_table, _update_document):
        with suppress(ValueError, TOMLKitError):
            updated_text = apply_updates(text, updates)
            if parse_toml(updated_text) == expected:
                return updated_text
    raise ValueError("its table layout cannot be edited automatically")


def _update_each_table(text: str, updates: Sequence[TableUpdate]) -> str:
    chunks = TABLE_START.split(text)
    headers = (TABLE_HEADER.match(chunk.lower()) for chunk in chunks)
    chunk_indices = {header.groups(): index for index, header in enumerate(headers) if header}
    for update in updates:
        index = chunk_indices.get((update.section, update.name))
        if index is None:
            chunks.append("\n" + _update_document("", [update]))
        else:
            chunks[index] = _update_document(chunks[index], [update])
    return "".join(chunks)


def _update_document(text: str, updates: Sequence[TableUpdate]) -> str:
    document = tomlkit.parse(text)
    for section, name, fields in updates:
        tables = document.setdefault(
            _match_key_case(document, section), tomlkit.table(is_super_table=True)
        )
        is_inline = isinstance(tables, tomlkit.items.InlineTable)
        empty_table = tomlkit.inline_table() if is_inline else tomlkit.table()
        table = tables.setdefault(_match_key_case(tables, name), empty_table)
        values = {_match_key_case(table, key): value for key, value in fields.items()}
        table.update({key: value for key, value in values.items() if table.get(key) != value})
    return document.as_string()


def _match_key_case(existing_keys: Iterable[str], key: str) -> str:
    """Return the existing spelling of the lower-case `key`, or `key` if it is new."""
    return next((existing for existing in existing_keys if existing.lower() == key), key)
