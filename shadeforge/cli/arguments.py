"""Parsing and validating a command's arguments, as its signature declares them."""

import contextlib
import functools
import inspect
import io
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import tyro
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from shadeforge.cli.output import option_names
from shadeforge_core.config import format_validation_error
from shadeforge_core.errors import InvalidArgumentError

TYRO_CONFIG = (
    tyro.conf.OmitArgPrefixes,
    tyro.conf.DisallowNone,
    tyro.conf.PositionalMetavarFromFieldName,
)


DefaultsResolver = Callable[[dict[str, str]], dict[str, Any]]
"""Maps the values of the given flags to the effective defaults, both by option name."""

_defaults_resolvers: dict[Callable[..., None], DefaultsResolver] = {}


def register_defaults[Command: Callable[..., None]](
    resolver: DefaultsResolver,
) -> Callable[[Command], Command]:
    """Decorate a command whose defaults depend on other flags, such as `--preset`."""

    def register_command(function: Command) -> Command:
        _defaults_resolvers[function] = resolver
        return function

    return register_command


def bind_arguments(
    function: Callable[..., None], program_name: str, args: list[str]
) -> Callable[[], None]:
    """Return `function` with `args` bound. The fields of a pydantic parameter become flags."""
    signature = inspect.signature(function)
    option_names.update(name for name, _ in list_options(function))

    collect_arguments = create_collector(function, args)
    usage_error = io.StringIO()
    try:
        with contextlib.redirect_stderr(usage_error):
            bound = tyro.cli(collect_arguments, prog=program_name, args=args, config=TYRO_CONFIG)
        _validate_scalars(bound)
    except (SystemExit, ValidationError) as error:
        # tyro would print pydantic's multi-line report, which does not name the flag.
        if validation_error := _find_validation_error(error):
            message = format_validation_error(validation_error).rstrip(".")
            raise InvalidArgumentError(f"{message}. See `{program_name} --help`.") from None
        sys.stderr.write(usage_error.getvalue())
        raise
    for name, value in bound.arguments.items():
        if isinstance(value, BaseModel):
            options_type = type(signature.parameters[name].default)
            given_names = _find_given_fields(options_type, args)
            bound.arguments[name] = options_type.model_construct(given_names, **dict(value))
    return functools.partial(function, *bound.args, **bound.kwargs)


def create_collector(
    function: Callable[..., None], args: list[str]
) -> Callable[..., inspect.BoundArguments]:
    """Return a function for tyro that binds the arguments of `function` without calling it.

    Its annotations make `--help` show effective defaults. None means "not given", so an option
    with that default shows its resolved value, or else only its docstring.
    """
    resolver = _defaults_resolvers.get(function)
    defaults = resolver(_parse_flag_values(args)) if resolver else {}
    signature = inspect.signature(function)
    parameters = [_annotate_parameter(entry, defaults) for entry in signature.parameters.values()]

    def collect_arguments(*positional: Any, **keywords: Any) -> inspect.BoundArguments:
        return signature.bind(*positional, **keywords)

    # tyro would keep the line breaks of a parameter's description, whose lines are indented by 8.
    collect_arguments.__doc__ = re.sub(r"\n {8}", " ", inspect.getdoc(function) or "")
    collect_arguments.__annotations__ = {entry.name: entry.annotation for entry in parameters}
    collect_arguments.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return collect_arguments


def _annotate_parameter(
    parameter: inspect.Parameter, defaults: dict[str, Any]
) -> inspect.Parameter:
    options = parameter.default
    if not isinstance(options, BaseModel):
        default = defaults.get(parameter.name, parameter.default)
        return parameter.replace(annotation=_add_default_hint(parameter.annotation, default))
    base = type(options)
    fields: dict[str, Any] = {
        name: (
            _add_default_hint(field.rebuild_annotation(), defaults.get(name, field.default)),
            Field(field.default, description=field.description),
        )
        for name, field in base.model_fields.items()
    }
    annotated_type = create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)
    default = annotated_type.model_construct(**dict(options))
    return parameter.replace(annotation=annotated_type, default=default)


def _add_default_hint(annotation: Any, default: Any) -> Any:
    if isinstance(default, tuple | list):
        default = " ".join(map(str, default))
    hint = "" if default in (None, "", inspect.Parameter.empty) else f"(default: {default})"
    return Annotated[annotation, tyro.conf.arg(help_behavior_hint=hint)]


def _parse_flag_values(args: list[str]) -> dict[str, str]:
    """Return the word after each flag by option name, without validating it."""
    words = [word for arg in args for word in arg.split("=", 1)]
    return {
        flag[2:].replace("-", "_"): value
        for flag, value in itertools.pairwise(words)
        if flag.startswith("--")
    }


def _find_given_fields(options_type: type[BaseModel], args: list[str]) -> set[str]:
    """Return the fields whose flags are in `args`, for `model_fields_set`. tyro sets them all."""
    flags = {arg.partition("=")[0].replace("-", "_") for arg in args if arg.startswith("--")}
    return {name for name in options_type.model_fields if flags & {f"__{name}", f"__no_{name}"}}


def list_options(function: Callable[..., None]) -> Iterator[tuple[str, Any]]:
    """Yield the name and the annotation of each option of a command that has a flag."""
    for parameter in inspect.signature(function).parameters.values():
        if isinstance(parameter.default, BaseModel):
            for name, field in type(parameter.default).model_fields.items():
                yield name, field.rebuild_annotation()
        elif parameter.kind is not parameter.POSITIONAL_ONLY:
            yield parameter.name, parameter.annotation


def _validate_scalars(bound: inspect.BoundArguments) -> None:
    """Check the `Field` constraints of numeric parameters, which tyro ignores."""
    values = {name: value for name, value in bound.arguments.items() if type(value) in (int, float)}
    parameters = bound.signature.parameters
    fields: dict[str, Any] = {name: (parameters[name].annotation, ...) for name in values}
    create_model("Arguments", __config__=ConfigDict(allow_inf_nan=False), **fields)(**values)


def _find_validation_error(error: BaseException | None) -> ValidationError | None:
    while error is not None and not isinstance(error, ValidationError):
        error = error.__context__
    return error
