"""Reading and encoding photos with their metadata.

Pillow handles 8-bit pixels and all metadata. OpenImageIO handles 16-bit PNG and TIFF pixels, which
Pillow would truncate.
"""

import io
import struct
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from harmonize.photos.exif import SOFTWARE_NAME, create_result_exif, serialize_exif
from harmonize.photos.photo import (
    TRANSPOSING_ORIENTATIONS,
    Photo,
    apply_orientation,
    convert_bit_depth,
)
from harmonize.photos.png_chunks import (
    COLOR_CHUNK_TYPES,
    create_profile,
    has_icc_equivalent,
    read_color_chunks,
    replace_chunks,
)
from shadeforge_core.errors import InvalidImageError, MissingFileError, OutputPathError, UserError
from shadeforge_core.imaging.color import PixelArray, dequantize, quantize
from shadeforge_core.imaging.icc import convert_cmyk_to_srgb, get_color_model, get_color_space
from shadeforge_core.imaging.image_io import encode_image, open_image
from shadeforge_core.imaging.transforms import safe_divide

MAX_MEGAPIXELS = 160
MAX_WORKING_BYTES = 2500 << 20
"""Peak memory to harmonize a photo of MAX_MEGAPIXELS."""
INPUT_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP")
LOSSY_FORMATS = ("JPEG", "MPO", "WEBP", "AVIF")
OUTPUT_FORMATS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".webp": "WEBP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
}
IMAGE_EXTENSIONS = (*OUTPUT_FORMATS, ".avif", ".bmp")
MAX_SIDE_PX = {"WEBP": 16383, "JPEG": 65500}
MAX_DPI = 65535  # the limit of JPEG
INCHES_PER_METER = 1 / 0.0254
ENCODER_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True, "quality": 0, "method": 0},
    "TIFF": {},
}
TIFF_PREMULTIPLIED_ALPHA = 1
DECODING_ERRORS = (OSError, SyntaxError, ValueError, struct.error)


def read_photo(path: Path) -> Photo:
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist, or is not a file. Check the path.")
    with open_image(path, INPUT_FORMATS, max_megapixels=MAX_MEGAPIXELS) as image:
        if not _has_high_bit_depth(image):
            return _add_color_chunks(convert_pillow_image(image, str(path)), image, path)
        image.verify()  # or libpng would print its own message about a corrupt file
    with open_image(path, INPUT_FORMATS) as image:  # verify() leaves the image unusable
        return _add_color_chunks(_read_16bit_photo(path, image), image, path)


def is_own_result(path: Path) -> bool:
    """Return True if `encode_photo` wrote the file at `path`. Its pixels are not decoded."""
    try:
        with open_image(path, INPUT_FORMATS) as image:
            return Image.Image.getexif(image).get(ExifTags.Base.Software) == SOFTWARE_NAME
    except (UserError, OSError):
        return False


def convert_pillow_image(image: Image.Image, name: str) -> Photo:
    image.load()  # applies a TIFF's orientation, and removes the tag
    is_gray = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    color_model = "CMYK" if image.mode == "CMYK" else "GRAY" if is_gray else "RGB"
    metadata = _read_metadata(image, image.getexif(), name, color_model)
    if image.mode == "CMYK":
        image = convert_cmyk_to_srgb(image, metadata.pop("profile"))
    if image.mode.startswith("I;16"):
        channels = np.asarray(image).astype(np.uint16)
    elif image.mode in ("I", "F"):
        raise _create_bit_depth_error(name)
    else:
        mode = ("L" if is_gray else "RGB") + "A" * image.has_transparency_data
        channels = np.asarray(image if image.mode == mode else image.convert(mode))
    channels = apply_orientation(channels, metadata["orientation"])
    return Photo.from_channels(name, channels, **metadata)


def get_output_format(path: Path, photo: Photo | None = None) -> str:
    """Return the format of the extension of `path`, after checking that it can store `photo`."""
    output_format = OUTPUT_FORMATS.get(path.suffix.lower())
    if output_format is None:
        raise OutputPathError(
            f"{path} has no image extension. End it in .png, .jpg, .tif or .webp."
        )
    if photo and output_format == "JPEG" and photo.has_transparency:
        raise OutputPathError(f"{photo.name} has transparency, which JPEG lacks. Write a .png.")
    if photo and output_format != "PNG" and not has_icc_equivalent(photo.color_chunks):
        raise OutputPathError(
            f"{photo.name} has a cICP color tag that a {path.suffix} file lacks. Write a .png."
        )
    if photo and max(photo.size) > (max_side_px := MAX_SIDE_PX.get(output_format, np.inf)):
        raise OutputPathError(
            f"{photo.name} has a side of {max(photo.size):,} px, and a {path.suffix} file allows "
            f"{max_side_px:,}. Write a .png."
        )
    return output_format


def encode_photo(photo: Photo, path: Path, *, keep_metadata: bool = False) -> bytes:
    """Encode `photo` and its metadata in the format of the extension of `path`.

    The EXIF location and serial numbers are written only with `keep_metadata`.
    """
    output_format, channels = get_output_format(path, photo), photo.to_channels()
    exif = create_result_exif(photo.exif, photo.dpi, keep_metadata=keep_metadata)
    if channels.dtype == np.uint16 and output_format in ("PNG", "TIFF"):
        content = _encode_16bit_channels(channels, photo, path.suffix.lower())
    elif output_format == "PNG":
        content = encode_image(channels)
    else:
        content = _encode_8bit_channels(channels, photo, output_format, exif)
    if output_format != "PNG":
        return content
    chunks = {b"eXIf": exif.removeprefix(b"Exif\0\0"), **photo.color_chunks}
    if photo.dpi:
        pixels_per_meter = (round(value * INCHES_PER_METER) for value in photo.dpi)
        chunks[b"pHYs"] = struct.pack(">IIB", *pixels_per_meter, 1)
    if photo.profile and not photo.color_chunks:
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(photo.profile)
    # OpenImageIO adds color tags of its own, which would override the source's.
    return replace_chunks(content, chunks, COLOR_CHUNK_TYPES)


def _encode_8bit_channels(
    channels: PixelArray, photo: Photo, output_format: str, exif: bytes
) -> bytes:
    image = Image.fromarray(convert_bit_depth(channels, np.uint8))
    if output_format == "JPEG" and photo.alpha is not None:
        image = image.convert("L" if photo.is_gray else "RGB")
    options = dict(ENCODER_OPTIONS[output_format])
    if photo.profile and not (photo.is_gray and output_format == "WEBP"):  # WebP has no gray mode
        options["icc_profile"] = photo.profile
    if photo.dpi:
        options["dpi"] = photo.dpi
    options |= {"software": SOFTWARE_NAME} if output_format == "TIFF" else {"exif": exif}
    stream = io.BytesIO()
    image.save(stream, output_format, **options)
    return stream.getvalue()


def _add_color_chunks(photo: Photo, image: Image.Image, path: Path) -> Photo:
    if image.format != "PNG":
        return photo
    with path.open("rb") as stream:
        chunks = dict(read_color_chunks(stream))
    if photo.profile is None:
        chunks.pop(b"iCCP", None)  # it is for another color model
    profile = photo.profile or (None if photo.is_gray else create_profile(chunks))
    return replace(photo, profile=profile, color_chunks=chunks)


def _read_metadata(
    image: Image.Image, tags: Image.Exif, name: str, color_model: str
) -> dict[str, Any]:
    """Return the metadata fields of a Photo."""
    has_exif = tags and image.format != "TIFF"  # a TIFF's tags describe the layout of that file
    orientation, dpi = tags.get(ExifTags.Base.Orientation, 1), _read_dpi(image, tags)
    return {
        "profile": _read_profile(image, name, color_model),
        "exif": serialize_exif(tags) if has_exif else b"",
        "orientation": orientation,
        "is_lossy": image.format in LOSSY_FORMATS,
        "dpi": dpi[::-1] if dpi and orientation in TRANSPOSING_ORIENTATIONS else dpi,
    }


def _read_dpi(image: Image.Image, tags: Image.Exif) -> tuple[float, float] | None:
    dpi = image.info.get("dpi")
    if dpi is None and tags.get(ExifTags.Base.ResolutionUnit, 2) == 2:  # WebP and AVIF
        dpi = tags.get(ExifTags.Base.XResolution), tags.get(ExifTags.Base.YResolution)
    try:
        x, y = (round(float(value), 1) for value in dpi or ())
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    # Pillow reports 1 for a TIFF without a resolution.
    return (x, y) if 1 < x <= MAX_DPI and 1 < y <= MAX_DPI else None


def _read_profile(image: Image.Image, name: str, color_model: str) -> bytes | None:
    """Return the embedded profile. As in browsers, one for another color model is ignored."""
    profile = image.info.get("icc_profile")
    try:
        if not profile or get_color_model(profile) != color_model:
            return None
        get_color_space(profile)
    except (*DECODING_ERRORS, InvalidImageError):
        raise InvalidImageError(
            f"{name} has a corrupt color profile. Export it again as sRGB."
        ) from None
    return profile


def _has_high_bit_depth(image: Image.Image) -> bool:
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1))) > 8
    assert isinstance(image, ImageFile.ImageFile)
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def _create_bit_depth_error(name: str) -> InvalidImageError:
    return InvalidImageError(
        f"{name} has 32-bit or floating-point pixels, with no defined white level. "
        "Convert it to an 8- or 16-bit image."
    )


def _read_16bit_photo(path: Path, image: Image.Image) -> Photo:
    """Read the pixels from `path`, and the metadata from `image`, which is that file opened."""
    if image.mode == "CMYK":  # Pillow converts CMYK only in 8 bits
        return convert_pillow_image(image, str(path))
    channels = _read_16bit_channels(path)
    tags = Image.Image.getexif(image)  # a PNG's own getexif() would decode the pixels again
    extra_samples = tags.get(ExifTags.Base.ExtraSamples)
    if extra_samples in (TIFF_PREMULTIPLIED_ALPHA, (TIFF_PREMULTIPLIED_ALPHA,)):
        values = dequantize(channels)
        channels[..., :-1] = quantize(safe_divide(values[..., :-1], values[..., -1:]), np.uint16)
    metadata = _read_metadata(image, tags, str(path), "GRAY" if channels.shape[2] < 3 else "RGB")
    channels = apply_orientation(channels, metadata["orientation"])
    return Photo.from_channels(str(path), channels, **metadata)


def _read_16bit_channels(path: Path) -> PixelArray:
    import OpenImageIO as oiio

    config = oiio.ImageSpec()
    config.attribute("oiio:UnassociatedAlpha", 1)
    with path.open("rb") as stream:  # OpenImageIO accepts only UTF-8 paths
        reader = oiio.ImageInput.open(f"/dev/fd/{stream.fileno()}", config)
    if reader is None:
        raise OSError(oiio.geterror())
    if reader.spec().format != oiio.UINT16:
        raise _create_bit_depth_error(str(path))
    channels = reader.read_image(0, 0, 0, 4, "uint16")
    if channels is None:
        raise OSError(reader.geterror())
    reader.close()
    return channels


def _encode_16bit_channels(channels: PixelArray, photo: Photo, extension: str) -> bytes:
    import OpenImageIO as oiio

    channels = np.ascontiguousarray(np.atleast_3d(channels))
    height, width, channel_count = channels.shape
    spec = oiio.ImageSpec(width, height, channel_count, "uint16")
    spec.alpha_channel = channel_count - 1 if channel_count in (2, 4) else -1
    spec.attribute("oiio:UnassociatedAlpha", 1)
    spec.attribute("compression", "zip:1" if extension == ".png" else "none")
    spec.attribute("Software", SOFTWARE_NAME)
    if photo.dpi:
        spec.attribute("XResolution", photo.dpi[0])
        spec.attribute("YResolution", photo.dpi[1])
        spec.attribute("ResolutionUnit", "in")
    if profile := photo.profile:
        profile_type = oiio.TypeDesc(f"uint8[{len(profile)}]")
        spec.attribute("ICCProfile", profile_type, np.frombuffer(profile, np.uint8))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"photo{extension}")
        writer = oiio.ImageOutput.create(str(path))
        assert writer is not None
        if not (writer.open(str(path), spec) and writer.write_image(channels) and writer.close()):
            raise OSError(writer.geterror())
        return path.read_bytes()
