"""shadeforge doctor"""

import logging

from datagen.rendering.config import Device
from shadeforge.cli.output import format_error
from shadeforge_core.errors import UserError


def run_doctor(device: Device = "auto") -> None:
    """Check that this machine can render and train, and print how to fix what it lacks.

    Args:
        device: The device of the test render, as for `render`.
    """
    from shadeforge.diagnostics import run_checks

    for name in ("datagen", "shadeforge"):  # the test dataset's notes and progress are irrelevant
        logging.getLogger(name).setLevel(logging.ERROR)
    failed_names = []
    for name, status, details in run_checks(device):
        print(f"{name:<11}{status:<8}{format_error(details)}", flush=True)
        if status == "FAILED":
            failed_names.append(name)
    if failed_names:
        raise UserError(f"these checks failed: {', '.join(failed_names)}. The causes are above.")
