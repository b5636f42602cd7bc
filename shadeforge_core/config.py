"""The base class of settings and stored records, and their JSON and TOML files."""

import difflib
import json
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from shadeforge_core.atomic_io import write_bytes_atomic
from shadeforge_core.errors import ConfigError, UnsupportedFormatError

Seed = Annotated[int, Field(ge=0, lt=2**63)]
WorkerCount = Annotated[int, Field(ge=1, le=1024)]
Port = Annotated[int, Field(ge=0, le=65535)]
OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)
"""Annotates an optional field, so that files that do not use it keep their earlier format."""


class FrozenModel(BaseModel):
    """An immutable, validated value. Field docstrings become `--help` text."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, data: Any) -> Any:
        """Lower-case the values of Literal fields, and reject misspelled field names."""
        if not isinstance(data, dict):
            return data
        if cls.model_config.get("extra") == "forbid":
            _check_field_names(data, _get_field_names(cls))
        choices = ((name, data.get(name)) for name in _get_literal_fields(cls))
        return data | {
            name: value.strip().lower() for name, value in choices if isinstance(value, str)
        }

    @classmethod
    def parse(cls, data: Any, source: object) -> Self:
        """Validate `data`. Errors name `source` as its origin."""
        format_field = cls.model_fields.get("format")
        version = data.get("format") if isinstance(data, dict) else None
        if format_field and isinstance(version, int) and version > format_field.default:
            raise UnsupportedFormatError(
                f"{source} has format {version}, and this shadeforge reads up to "
                f"{format_field.default}. Upgrade shadeforge."
            )
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise ConfigError(f"{source}: {format_validation_error(error)}") from None

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.parse(read_table(path), path)

    def save(self, path: Path) -> None:
        """Write as JSON, atomically."""
        write_bytes_atomic(path, self.model_dump_json(indent=1).encode() + b"\n")

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        return self.model_validate(fields | changes)


@cache
def _get_literal_fields(model_type: type[FrozenModel]) -> list[str]:
    fields = model_type.model_fields.items()
    return [name for name, field in fields if get_origin(field.annotation) is Literal]


@cache
def _get_field_names(model_type: type[FrozenModel]) -> frozenset[str]:
    aliases = (field.alias for field in model_type.model_fields.values() if field.alias)
    return frozenset([*model_type.model_fields, *aliases])


def _check_field_names(names: Iterable[str], known_names: frozenset[str]) -> None:
    for name in names:
        if name not in known_names and (
            matches := difflib.get_close_matches(str(name), known_names, n=1, cutoff=0.8)
        ):
            raise ValueError(f"{name} is not a known field. Did you mean {matches[0]}?")


def format_validation_error(error: ValidationError) -> str:
    """Return the first error as one line, with the field's name in backticks."""
    details = error.errors()[0]
    location = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        return f"{location} is not a known field. Correct its spelling or remove it."
    value = details["input"]
    actual = f" (got {value!r})" if isinstance(value, str | int | float) else ""
    message = details["msg"].removeprefix("Value error, ")
    return f"`{location}`: {message}{actual}" if location else message


def read_table(path: Path, *, as_json: bool = False) -> dict[str, Any]:
    """Read a .json file as JSON and any other file as TOML, unless `as_json` is set."""
    try:
        if as_json or path.suffix.lower() == ".json":
            table = json.loads(path.read_bytes())
        else:
            table = parse_toml(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be parsed: {error}. Correct or restore it.") from None
    if not isinstance(table, dict):
        raise ConfigError(f"{path} holds a {type(table).__name__}, expected a table of fields.")
    return table


def normalize_keys(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Convert the keys of a config file, which may be spelled as flags, to field names."""
    if not table:
        raise ConfigError(f"{path} holds no setting. Add some, or omit `config`.")
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise ConfigError(f"{path} gives one setting under two spellings. Remove one.")
    return values


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML with case-insensitive keys, which are returned in lower case."""
    return _merge_lowercase({}, tomllib.loads(text))


def _merge_lowercase(merged: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    for spelling, value in table.items():
        key = spelling.lower()
        if isinstance(value, dict) and isinstance(merged.setdefault(key, {}), dict):
            _merge_lowercase(merged[key], value)
        elif key in merged:
            raise ValueError(f"{key} is given under two spellings")
        else:
            merged[key] = value
    return merged
