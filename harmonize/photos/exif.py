"""The EXIF tags of results: what is copied from the photo, and the tag that marks a result."""

import struct
from contextlib import suppress

from PIL import ExifTags, Image

Tag = ExifTags.Base

SOFTWARE_NAME = "shadeforge"
MAX_EXIF_BYTES = 65_000  # the size of a JPEG segment
PRIVATE_TAGS = {
    Tag.GPSInfo,
    Tag.BodySerialNumber,
    Tag.CameraSerialNumber,
    Tag.LensSerialNumber,
    Tag.CameraOwnerName,
    Tag.HostComputer,
    Tag.ImageUniqueID,
    Tag.RawDataUniqueID,
    # These hold further metadata, which can repeat the above.
    Tag.MakerNote,
    Tag.UserComment,
    Tag.XMLPacket,
    Tag.IPTCNAA,
    Tag.ImageResources,
    Tag.DNGPrivateData,
}
PUBLIC_TAGS = set(Tag) - PRIVATE_TAGS
"""Vendors' own tags are not public, because their content is unknown."""
EXIF_ERRORS = (OSError, SyntaxError, ValueError, TypeError, AttributeError, struct.error)
"""Cameras write tags of the wrong type."""


def serialize_exif(tags: Image.Exif) -> bytes:
    """Return `tags` as bytes, or nothing if they are malformed."""
    with suppress(*EXIF_ERRORS):
        return tags.tobytes()
    return b""


def create_result_exif(
    source_exif: bytes, dpi: tuple[float, float] | None, *, keep_metadata: bool
) -> bytes:
    """Return the tags of an upright result. Location and identifiers need `keep_metadata`."""
    tags = Image.Exif()
    try:
        tags.load(source_exif)
        tags.pop(Tag.Orientation, None)
        if not keep_metadata:
            for directory in (tags.get_ifd(ExifTags.IFD.Exif), tags):
                for tag in set(directory) - PUBLIC_TAGS:
                    del directory[tag]
        if not 0 < len(serialize_exif(tags)) < MAX_EXIF_BYTES:
            tags = Image.Exif()
    except EXIF_ERRORS:
        tags = Image.Exif()
    tags[Tag.Software] = SOFTWARE_NAME
    if dpi:
        tags.update({Tag.XResolution: dpi[0], Tag.YResolution: dpi[1], Tag.ResolutionUnit: 2})
    return tags.tobytes()
