"""Writing small .hdr and .exr panoramas."""

import numpy as np
import OpenImageIO as oiio


def write_panorama(path, pixels, tile_px=0, chromaticities=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    height, width, channel_count = pixels.shape
    spec = oiio.ImageSpec(width, height, channel_count, "float")
    spec.tile_width = spec.tile_height = tile_px
    if chromaticities:
        spec.attribute("chromaticities", "float[8]", chromaticities)
    output = oiio.ImageOutput.create(str(path))
    assert output.open(str(path), spec)
    assert output.write_image(np.ascontiguousarray(pixels, np.float32))
    output.close()
    return path


def make_random_panorama(seed):
    """Return 256x128 pixels with enough detail for duplicate detection."""
    blocks = np.random.default_rng(seed).uniform(0.1, 2, (32, 64, 3)).astype(np.float32)
    return blocks.repeat(4, 0).repeat(4, 1)


def write_random_panorama(path, seed):
    return write_panorama(path, make_random_panorama(seed))
