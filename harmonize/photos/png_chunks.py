"""The PNG chunks that Pillow and OpenImageIO do not carry over: color tags, above all."""

import struct
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import BinaryIO

import numpy as np
from PIL import ImageCms

from shadeforge_core.imaging.image_io import encode_png_chunk
from shadeforge_core.imaging.primaries import (
    INTEROP_PRIMARIES,
    REC_709,
    Chromaticities,
    adapt_xyz_matrix,
    are_valid_chromaticities,
    compute_xyz_matrix,
)

SIGNATURE_BYTE_COUNT = 8
COLOR_CHUNK_TYPES = (b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"mDCV", b"cLLI")
FIXED_POINT_SCALE = 100_000
CICP_CHROMATICITIES = {1: REC_709, 9: INTEROP_PRIMARIES["rec2020"], 12: INTEROP_PRIMARIES["p3d65"]}
CICP_GAMMAS = {1: None, 4: 2.2, 5: 2.8, 6: None, 8: 1.0, 13: None, 14: None, 15: None}
"""By transfer function. None stands for the sRGB curve. PQ and HLG are absent."""
D50_XYZ = np.array([0.9642, 1, 0.8249])

Chunks = Mapping[bytes, bytes]
"""Chunk contents by type."""


def read_color_chunks(stream: BinaryIO) -> Chunks:
    return {kind: data for kind, data in _iterate_header(stream) if kind in COLOR_CHUNK_TYPES}


def replace_chunks(png: bytes, chunks: Chunks, removed_types: tuple[bytes, ...]) -> bytes:
    """Return `png` with `chunks` before its pixels, and without chunks of `removed_types`."""
    stream = BytesIO(png)
    header = [
        (kind, data)
        for kind, data in _iterate_header(stream)
        if kind not in (*chunks, *removed_types)
    ]
    encoded = (encode_png_chunk(kind, data) for kind, data in (*header, *chunks.items()))
    return b"".join([png[:SIGNATURE_BYTE_COUNT], *encoded, memoryview(png)[stream.tell() - 8 :]])


def has_icc_equivalent(chunks: Chunks) -> bool:
    """Return False if only a cICP chunk can describe the colors, as with HDR transfer functions."""
    cicp = chunks.get(b"cICP", b"")
    return len(cicp) != 4 or (cicp[0] in CICP_CHROMATICITIES and cicp[1] in CICP_GAMMAS)


def create_profile(chunks: Chunks) -> bytes | None:
    """Return an RGB ICC profile equivalent to cICP, or to gAMA and cHRM. None stands for sRGB."""
    chromaticities: Chromaticities = REC_709
    gamma = None
    if len(cicp := chunks.get(b"cICP", b"")) == 4:
        chromaticities = CICP_CHROMATICITIES.get(cicp[0], chromaticities)
        gamma = CICP_GAMMAS.get(cicp[1])
    elif b"sRGB" not in chunks:
        if len(chrm := chunks.get(b"cHRM", b"")) == 32:
            white_first = np.frombuffer(chrm, ">u4") / FIXED_POINT_SCALE
            stated = tuple(np.roll(white_first, -2))
            chromaticities = stated if are_valid_chromaticities(stated) else REC_709
        if inverse_gamma := int.from_bytes(chunks.get(b"gAMA", b"")[:4]) / FIXED_POINT_SCALE:
            gamma = None if abs(inverse_gamma - 1 / 2.2) < 0.01 else min(1 / inverse_gamma, 10)
    if gamma is None and np.allclose(chromaticities, REC_709, atol=0.002):
        return None
    return _build_matrix_profile(chromaticities, gamma)


def _iterate_header(stream: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the chunks before the first IDAT, and leave `stream` after that one's type."""
    stream.seek(SIGNATURE_BYTE_COUNT)
    while True:
        length, kind = struct.unpack(">I4s", stream.read(8))
        if kind == b"IDAT":
            return
        yield kind, stream.read(length + 4)[:-4]


def _build_matrix_profile(chromaticities: Chromaticities, gamma: float | None) -> bytes:
    """Patch the colorants and the curve of the sRGB profile, as Pillow cannot create others."""
    colorants = adapt_xyz_matrix(compute_xyz_matrix(chromaticities), D50_XYZ)

    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = bytearray(srgb.replace("sRGB".encode("utf-16-be"), "PNG ".encode("utf-16-be")))

    def get_data_offset(tag: bytes) -> int:
        return struct.unpack_from(">I", profile, profile.index(tag) + 4)[0] + 8

    for tag, colorant in zip((b"rXYZ", b"gXYZ", b"bXYZ"), colorants.T, strict=True):
        fixed_point = np.rint(colorant.clip(-100, 100) * 65536).astype(int)
        struct.pack_into(">3i", profile, get_data_offset(tag), *fixed_point)
    if gamma is not None:  # the three channels share one parametric curve
        struct.pack_into(">HHI", profile, get_data_offset(b"rTRC"), 0, 0, round(gamma * 65536))
    return bytes(profile)
