"""The advice that follows an error or warning of each type. Only hints name commands and flags."""

from annotate.errors import BackboneUnavailableError, BackboneUnavailableWarning, NoPanoramasError
from assets_manifest.errors import (
    AssetSourceError,
    NotALibraryError,
    RetriesExhaustedError,
    UnexpectedResponseError,
)
from datagen.dataset.errors import (
    CorruptImportError,
    CorruptPanoramaError,
    CorruptPlanError,
    CorruptShardError,
    EmptyPlanError,
    ImportedDatasetError,
    NoGroundError,
    NoGroundWarning,
    NoRendersError,
    NoShadowsError,
    NoSplitAssetsError,
    NotADatasetError,
    SplitLeakError,
)
from datagen.formats.errors import CorruptHighlightsError, NoTuplePairsError, RestrictedAssetsError
from datagen.ingest.errors import EmptySplitWarning, SplitDirectoryWarning, UnknownLicenseWarning
from datagen.rendering.errors import (
    ContainerImageError,
    LibraryNotFoundError,
    ModelChangedError,
    SlurmUnavailableError,
)
from datagen.transport.errors import SystemLibraryError
from harmonize.errors import PanoramaCountError, ReferenceLayoutError, UpstreamCheckpointError
from harmonize.evaluation.errors import MissingOutputError
from harmonize.training.errors import InvalidCheckpointError, NonFiniteLossError, RunLockedError
from shadeforge_core.errors import BlenderUnavailableError, DeviceUnavailableError

HINTS: dict[type, str] = {
    # Libraries
    NotALibraryError: "Create one with `shadeforge assets add`.",
    AssetSourceError: "If it was moved or edited on purpose, run `shadeforge assets add` on it.",
    RetriesExhaustedError: "Run the command again to resume.",
    UnexpectedResponseError: (
        "Upgrade shadeforge, or download the files and run `shadeforge assets add`."
    ),
    EmptySplitWarning: "Add some with `shadeforge assets add --split`.",
    SplitDirectoryWarning: "`shadeforge assets split` sets the splits from lists of ids.",
    UnknownLicenseWarning: "Run `shadeforge assets add --licence` on each file.",
    # Ground annotation
    BackboneUnavailableError: "Run once with a connection, or use `--method colour`.",
    BackboneUnavailableWarning: "With a connection, `--auto --redo` gives better proposals.",
    NoPanoramasError: "Add some with `shadeforge assets add`.",
    # Planning, storage, export and import
    NotADatasetError: "Create one with `shadeforge plan`.",
    ImportedDatasetError: (
        "To add missing shards, run `shadeforge import` again; for new renders, plan into a new "
        "directory."
    ),
    EmptyPlanError: "Add some with `shadeforge assets add` or `shadeforge assets figures`.",
    SplitLeakError: "`shadeforge assets check` lists all such groups.",
    NoGroundWarning: "To use them as backgrounds, run `shadeforge annotate` and plan again.",
    CorruptPlanError: "Restore it, or delete it if it exists and run `shadeforge plan` again.",
    CorruptPanoramaError: "Restore it, or run `shadeforge verify` and then `plan`.",
    CorruptShardError: "Run `shadeforge verify`, then `render`.",
    CorruptImportError: "Run `shadeforge import` again.",
    CorruptHighlightsError: "It is optional: delete it.",
    NoTuplePairsError: "Plan more --lightings.",
    RestrictedAssetsError: (
        "Or remove the mark with `shadeforge assets add LIBRARY FILE --redistributable`."
    ),
    # Rendering
    BlenderUnavailableError: "`shadeforge doctor` prints the command that installs it.",
    DeviceUnavailableError: "See `shadeforge doctor`, or pass --device cpu.",
    SystemLibraryError: "`shadeforge doctor` prints how to install it, with or without root.",
    LibraryNotFoundError: "Pass its directory as --library.",
    ModelChangedError: "Run `shadeforge plan` again.",
    SlurmUnavailableError: (
        "Run this on a Slurm login node, or give `shadeforge render --part I/N` to your scheduler."
    ),
    ContainerImageError: "docs/clusters.md shows how to build it.",
    # Tuples and training data
    NoShadowsError: "Plan a dataset with --shadows.",
    NoSplitAssetsError: (
        "Add them with `shadeforge assets add --split train` or `--split test`, then plan and "
        "render again."
    ),
    NoRendersError: "Run `shadeforge render`.",
    NoGroundError: "Run `shadeforge annotate`, then `shadeforge plan`.",
    PanoramaCountError: "`shadeforge assets places` makes such a directory.",
    ReferenceLayoutError: "Train on pairs, and give this directory to `evaluate --html`.",
    # Training and evaluation
    InvalidCheckpointError: "Start a new run with --init set to this run's latest.safetensors.",
    RunLockedError: "Several processes can share one run only under torchrun.",
    NonFiniteLossError: (
        "Run `shadeforge verify` on the dataset, or start a new run with a lower --learning-rate."
    ),
    MissingOutputError: (
        "Run the method on every composite that --write-inputs gives, and keep the names."
    ),
    # Weights
    UpstreamCheckpointError: "Download it again from the authors.",
}


def find_hint(error: BaseException) -> str | None:
    """Return the hint of the most specific class of `error` that has one."""
    return next((HINTS[base] for base in type(error).__mro__ if base in HINTS), None)
