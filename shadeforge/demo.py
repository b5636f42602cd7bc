"""The demo: the whole flow on built-in assets, from a library to a report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from annotate.proposals import propose_missing_ground
from assets_manifest.library import Library
from datagen.dataset.config import DatasetSettings
from datagen.dataset.output_directory import check_directory_unused
from datagen.dataset.planner import plan_dataset
from datagen.ingest.builtin import add_builtin_panoramas, add_figures
from datagen.rendering.config import Device
from datagen.rendering.renderer import render_dataset
from harmonize.evaluation.config import EvaluationConfig
from harmonize.training.config import TrainConfig
from shadeforge_core.atomic_io import check_writable, write_bytes_atomic

if TYPE_CHECKING:
    from harmonize.evaluation.results import EvaluationResult

MARKER_FILE_NAME, REPORT_FILE_NAME = ".shadeforge-demo", "report.html"
# Blender's panoramas are 1,024 px wide, which is too few for a sharp full-size backdrop.
EXAMPLES_SOURCE_DIRECTORY = Path(__file__).with_name("demo_examples")
EXAMPLE_NAMES = ("park", "street", "plaza")
DATASET_SETTINGS = {"poses": 2, "turn_step_deg": 15, "shadows": True}
# The estimator memorizes four locations quickly. Wider exposure jitter, a small estimator and more
# identity pairs regularize it. So few steps cannot memorize the figures.
TRAIN_CONFIG = TrainConfig(
    light_jitter=1.0, already_right=0.25, small_estimator=True, figure_jitter=0.0, recolour=0.4
)
TEST_TUPLE_COUNT = 200

logger = logging.getLogger(__name__)


class DemoResult(NamedTuple):
    scores: "dict[str, EvaluationResult]"
    """By the name of the model."""
    report_path: Path
    example_directories: list[Path]


def build_demo(
    directory: Path,
    *,
    figure_count: int,
    size: str,
    lighting_count: int,
    step_count: int,
    device: Device = "auto",
) -> DemoResult:
    """Run or resume the demo in `directory`."""
    settings = DATASET_SETTINGS | {"size": size, "lightings": lighting_count}
    DatasetSettings.parse(settings, "demo")
    _claim_directory(directory)
    dataset_directory, run_directory = directory / "dataset", directory / "run"

    logger.info("[1/5] Creating figures, and proposing the ground in Blender's panoramas")
    library = Library(directory / "library", create=True)
    add_figures(library, figure_count)
    add_builtin_panoramas(library)
    propose_missing_ground(library, method="colour")

    logger.info("[2/5] Planning")
    with _suppress_warnings(plan_dataset.__module__):  # they concern settings that the demo fixes
        plan_dataset(library, dataset_directory, settings)

    logger.info("[3/5] Rendering")
    render_dataset(dataset_directory, device)

    # Imported late, so that torch does not hold memory while the workers render.
    from harmonize.evaluation.evaluator import evaluate_model
    from harmonize.evaluation.overlap import logger as overlap_logger
    from harmonize.inference import Harmonizer
    from harmonize.training.trainer import train_model
    from shadeforge.reports.demo import SHIPPED_MODEL, TRAINED_MODEL, write_demo_report

    logger.info("[4/5] Training")
    config = TRAIN_CONFIG.replace(steps=step_count)
    if train_model(dataset_directory, run_directory, config).stop_signal:
        raise KeyboardInterrupt

    logger.info("[5/5] Evaluating on the test figures and panoramas")
    harmonizers = {SHIPPED_MODEL: Harmonizer.load(), TRAINED_MODEL: Harmonizer.load(run_directory)}
    evaluation_config = EvaluationConfig(lpips="off", limit=TEST_TUPLE_COUNT)
    with _suppress_warnings(overlap_logger.name):  # the report states the overlap
        scores = {
            name: evaluate_model(dataset_directory, harmonizer, evaluation_config)
            for name, harmonizer in harmonizers.items()
        }
    example_directories = _copy_examples(directory / "examples")
    report_path = directory / REPORT_FILE_NAME
    write_demo_report(
        report_path, dataset_directory, run_directory, example_directories, harmonizers, scores
    )
    return DemoResult(scores, report_path, example_directories)


@contextmanager
def _suppress_warnings(logger_name: str) -> Iterator[None]:
    def is_not_warning(record: logging.LogRecord) -> bool:
        return record.levelno != logging.WARNING

    logging.getLogger(logger_name).addFilter(is_not_warning)
    try:
        yield
    finally:
        logging.getLogger(logger_name).removeFilter(is_not_warning)


def _copy_examples(output_directory: Path) -> list[Path]:
    """Copy the packaged examples, and return the directory of each."""
    for path in EXAMPLES_SOURCE_DIRECTORY.rglob("*.*"):
        relative_path = path.relative_to(EXAMPLES_SOURCE_DIRECTORY)
        write_bytes_atomic(output_directory / relative_path, path.read_bytes())
    return [output_directory / name for name in EXAMPLE_NAMES]


def _claim_directory(directory: Path) -> None:
    """Mark `directory` as a demo's, unless it holds anything else."""
    marker_path = directory / MARKER_FILE_NAME
    if not marker_path.exists():
        check_directory_unused(directory, "a demo")
    check_writable(directory / REPORT_FILE_NAME)
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.touch()
