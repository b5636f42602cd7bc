"""`shadeforge import-weights`."""

from pathlib import Path

from shadeforge_core.atomic_io import check_writable
from shadeforge_core.errors import MissingFileError, OutputPathError, escape_control_characters


def run_import_weights(checkpoints: Path, out: Path, /) -> None:
    """Convert the SIDNet authors' released checkpoints into one weights file.

    Only tensors are read: a file that holds pickled code is rejected.

    Args:
        checkpoints: The directory with ckpt_sbm.pth, ckpt_aem_rm.pth, ckpt_iem.pth and
            ckpt_biem.pth.
        out: A new .safetensors file.
    """
    if out.suffix.lower() != ".safetensors" or out.exists():
        raise OutputPathError(f"{out} is not a new .safetensors file. Choose another path.")
    check_writable(out)

    from harmonize.models.upstream.checkpoints import has_upstream_checkpoints
    from harmonize.weights import load_model, save_weights

    if not has_upstream_checkpoints(checkpoints):
        raise MissingFileError(
            f"{checkpoints} holds none of the authors' files. Give the directory of ckpt_sbm.pth."
        )
    model = load_model(checkpoints)
    save_weights(out, model.config, model.state_dict())
    message = f"Wrote {out}. Use it with `evaluate --weights` or `train --init`."
    print(escape_control_characters(message))
