"""Synthetic photos, masks and color profiles with known contents."""

import struct
import zlib

import numpy as np
from PIL import ImageCms

FIGURE_BOX = np.s_[20:80, 52:66]
FIGURE_COLOR = (150, 100, 70)


def make_texture(height=96, width=128, color=(120, 110, 90), seed=0):
    noise = np.random.default_rng(seed).integers(-12, 13, (height, width, 3))
    return (noise + color).astype(np.uint8)


def make_composite(background_color=(120, 110, 90)):
    """Return a 128x96 composite and its mask, which is white in FIGURE_BOX."""
    composite, mask = make_texture(color=background_color), np.zeros((96, 128), np.uint8)
    composite[FIGURE_BOX], mask[FIGURE_BOX] = make_texture(60, 14, FIGURE_COLOR), 255
    return composite, mask


def make_cutout(height=60, width=14, margin=5):
    rgba = np.dstack([make_texture(height, width, FIGURE_COLOR), np.full((height, width), 255)])
    return np.pad(rgba, ((margin, margin), (margin, margin), (0, 0))).astype(np.uint8)


def make_bgr_profile():
    """Return sRGB with the red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def make_linear_profile():
    """Return sRGB's primaries with linear transfer curves."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    start = profile.index(b"para") + 8
    return profile[:start] + struct.pack(">HHI", 0, 0, 1 << 16) + profile[start + 8 :]


def encode_png_chunk(chunk_type, content):
    checksum = zlib.crc32(chunk_type + content)
    return struct.pack(">I", len(content)) + chunk_type + content + struct.pack(">I", checksum)


def compute_max_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected, float)).max()
