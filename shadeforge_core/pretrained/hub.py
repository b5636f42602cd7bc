"""Weights files on Hugging Face. Importing this module needs no torch."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shadeforge_core.errors import UserError

logger = logging.getLogger(__name__)

WEIGHTS_FILE_NAME = "model.safetensors"
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


class PretrainedModel(NamedTuple):
    repository: str
    revision: str
    size_mb: int


# The heads in annotate/heads are fitted to this revision.
DINOV2_SMALL = PretrainedModel(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88
)
DINOV2_PATCH_PX = 14


def fetch_weights(model: PretrainedModel, error_type: type[UserError], advice: str = "") -> Path:
    """Return the file of `model` in the Hugging Face cache. A cache hit makes no request.

    A failed download raises `error_type`, whose message ends with `advice`.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model.repository, WEIGHTS_FILE_NAME, revision=model.revision)
    if isinstance(cached, str):
        return Path(cached)
    logger.info("Downloading %s (%d MB, once)...", model.repository, model.size_mb)
    try:
        return Path(hf_hub_download(model.repository, WEIGHTS_FILE_NAME, revision=model.revision))
    except Exception as error:  # the network error types depend on the client's version
        raise error_type(
            f"{model.repository} ({model.size_mb} MB) is not cached, and could not be downloaded "
            f"from Hugging Face ({type(error).__name__}). {advice}".rstrip()
        ) from error
