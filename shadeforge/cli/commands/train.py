"""`shadeforge train`."""

import os
import sys
from pathlib import Path
from typing import Any

from harmonize.config import find_changed_field
from harmonize.models.image_config import is_factory_name
from harmonize.training.config import (
    BUILTIN_CONFIGS,
    DEFAULT_PANORAMA_VIEW_COUNT,
    MODEL_FAMILIES,
    RuntimeConfig,
    TrainConfig,
)
from harmonize.training.config_file import list_resolved_options, resolve_options
from harmonize.training.history import History
from shadeforge.cli.arguments import register_defaults
from shadeforge.cli.output import print_json
from shadeforge_core.errors import InvalidArgumentError
from shadeforge_core.text import format_count, format_duration

SHADOW_OPTIONS = ("steps", "minutes", "seed", "device")


def _resolve_defaults(flags: dict[str, str]) -> dict[str, Any]:
    """Return the defaults for the given model and preset. Parsing reports invalid values later."""
    settings = TrainConfig()
    model = flags.get("model", "")
    if model.lower() in BUILTIN_CONFIGS or is_factory_name(model):
        settings = settings.replace(model=model)
    if flags.get("preset") in MODEL_FAMILIES[settings.family].presets:
        settings = settings.replace(preset=flags["preset"])
    model_config = settings.resolve_model_config()
    defaults = model_config.model_dump() | settings.resolve_hyperparameters().model_dump()
    defaults |= {
        "steps": settings.step_budget,
        "crop_px": defaults.get("crop_height_px"),
        "panorama_views": f"{DEFAULT_PANORAMA_VIEW_COUNT}, with --panoramas",
    }
    unused_names = (name for name in settings.unsupported_options if name != "preset")
    return defaults | dict.fromkeys(unused_names, f"not used by {settings.model}")


@register_defaults(_resolve_defaults)
def run_train(
    dataset: Path,
    run: Path,
    /,
    config: Path | None = None,
    print_config: bool = False,
    shadow: bool = False,
    settings: TrainConfig = TrainConfig(),  # noqa: B008
    runtime: RuntimeConfig = RuntimeConfig(),  # noqa: B008
) -> None:
    """Train a harmonizer through both stages, and write RUN/weights.safetensors.

    The same command resumes an interrupted run. For several GPUs, start it with torchrun.
    The defaults below follow --model and --preset if those are given together with --help.

    Args:
        dataset: A rendered dataset. It may still be rendering. Models other than SIDNet also accept
            iHarmony4, or a directory of NAME_before, NAME_after and NAME_mask images.
        config: A TOML or JSON file of options, named like the flags, or an earlier run. Flags
            override it.
        print_config: Train nothing; print the value of every option as JSON.
        run: The directory for weights, checkpoints and logs.
        shadow: Instead train the network of `apply --shadow`, on a dataset with shadows, and write
            RUN/shadow.safetensors. It takes only --steps, --minutes, --seed and --device.
    """
    flags = settings.model_dump(exclude_unset=True) | runtime.model_dump(exclude_unset=True)
    settings, runtime = resolve_options(flags, config)
    if shadow and print_config:
        raise InvalidArgumentError("`print_config` does not apply to `shadow`. Omit one of them.")
    if shadow:
        return _train_shadow_network(dataset, run, settings, runtime)
    if print_config:
        settings.check_options()
        return print_json(list_resolved_options(settings) | runtime.model_dump(exclude_none=True))

    from harmonize.training.trainer import train_model

    result = train_model(dataset, run, settings, runtime)
    is_main_process = os.environ.get("RANK", "0") == "0"
    if result.stop_signal:
        if is_main_process:
            print(f"Stopped and saved in {run}. Repeat the command to resume.", file=sys.stderr)
        sys.exit(128 + result.stop_signal)
    if is_main_process:
        _print_summary(result.weights_path, result.history)


def _train_shadow_network(
    dataset: Path, run: Path, config: TrainConfig, runtime: RuntimeConfig
) -> None:
    for options in (config, runtime):
        unsupported = [name for name in type(options).model_fields if name not in SHADOW_OPTIONS]
        if name := find_changed_field(options, unsupported):
            raise InvalidArgumentError(f"`{name}` does not apply to `shadow`. Omit one of the two.")

    from harmonize.shadows.training import train_shadow_network

    result = train_shadow_network(
        dataset,
        run,
        steps=config.steps,
        minutes=config.minutes,
        seed=config.seed,
        device=runtime.device,
    )
    step_count = format_count(result.step_count, "step")
    tuple_count = format_count(result.tuple_count, "tuple")
    print(f"Wrote {result.weights_path} after {step_count} on {tuple_count}.")


def _print_summary(weights_path: Path, history: History) -> None:
    step_count = format_count(history.points[-1].step, "step")
    summary = f"Wrote {weights_path} after {step_count} in {format_duration(history.seconds)}."
    for entry in history.points:
        if entry.step == history.best_step:
            summary += f" Step {entry.step} validated best: {entry.validation_fpsnr:.2f} dB."
    print(summary)
