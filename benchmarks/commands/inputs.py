"""Builds the inputs that `benchmarks.commands` times the commands on. It runs this as a child."""

import hashlib
import json
import shutil
import struct
import sys
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.commands.cases import MIRROR_PORT, SIZES, InputSize
from datagen.dataset.metadata import DatasetMetadata
from harmonize import studio
from shadeforge_core.imaging.hdr_io import read_panorama
from shadeforge_core.imaging.transforms import resize_image


def generate_names(count: int) -> Iterator[str]:
    """Yield dissimilar names, so that each asset forms its own group."""
    for index in range(count):
        yield "".join(np.random.default_rng(index).choice(list("bcdfghklmnprstvz"), 10))


def build_models(output_directory: Path, assets: Path, size: InputSize) -> None:
    """Copy the people cyclically. Each copy has its own bytes, or `add` would skip it."""
    sources = cycle(sorted((assets / "models").glob("valid_*.glb")))
    for name, source in zip(generate_names(size.models), sources, strict=False):
        content = source.read_bytes()
        end = 20 + struct.unpack_from("<I", content, 12)[0]
        scene = json.dumps(json.loads(content[20:end]) | {"extras": {"copy": name}}).encode()
        scene += b" " * (-len(scene) % 4)
        length = 20 + len(scene) + len(content) - end
        header = struct.pack("<4sIII4s", b"glTF", 2, length, len(scene), b"JSON")
        (output_directory / f"{name}.glb").write_bytes(header + scene + content[end:])


def build_panoramas(output_directory: Path, assets: Path, size: InputSize) -> None:
    """1k panoramas, each with the left half of one location and the right half of another."""
    files = islice(sorted((assets / "panoramas").glob("*.hdr")), size.panoramas)
    sources = [resize_image(read_panorama(path), 1024, 512) for path in files]
    rng = np.random.default_rng(0)
    for name in generate_names(size.panoramas):
        pair = rng.choice(len(sources), 2, replace=False)
        halves = [np.roll(sources[n], rng.integers(1024), axis=1)[:, :512] for n in pair]
        cv2.imwrite(str(output_directory / f"{name}.hdr"), np.hstack(halves)[..., ::-1])


def build_wide(output_directory: Path, assets: Path, size: InputSize) -> None:
    """One panorama of the given width, and one model to plan it with."""
    panorama = read_panorama(min((assets / "panoramas").glob("*.hdr")))
    pixels = cv2.resize(panorama[..., ::-1], (size.panorama_px, size.panorama_px // 2))
    pixels *= np.random.default_rng(0).uniform(0.9, 1.1, (size.panorama_px, 1)).astype(np.float32)
    cv2.imwrite(str(output_directory / "wide.hdr"), pixels)
    shutil.copy(min((assets / "models").glob("valid_*.glb")), output_directory)


def build_mirror(output_directory: Path, assets: Path, size: InputSize) -> None:
    """The responses of Poly Haven's API, as files."""
    (output_directory / "files").mkdir()
    files = sorted((output_directory.parent / "panoramas").iterdir())
    listing = {path.stem: {"attributes": {"environment": "outdoor"}} for path in files}
    (output_directory / "assets").write_text(json.dumps(listing))
    for path in files:
        file = {
            "url": f"http://127.0.0.1:{MIRROR_PORT}/{output_directory.parent.name}/panoramas/{path.name}",
            "md5": hashlib.md5(path.read_bytes()).hexdigest(),
            "size": path.stat().st_size,
        }
        (output_directory / "files" / path.stem).write_text(
            json.dumps({"hdri": {"1k": {"hdr": file}}})
        )


def build_unannotated(output_directory: Path, assets: Path, size: InputSize) -> None:
    """The library without its ground."""
    shutil.copy(output_directory.parent / "library" / "library.toml", output_directory)


def build_masks(output_directory: Path, assets: Path, size: InputSize) -> None:
    """A ground mask of each panorama, and a list of every fifth panorama's id."""
    names = list(generate_names(size.panoramas))
    mask = cv2.ellipse(np.zeros((512, 1024), np.uint8), (512, 380), (400, 100), 0, 0, 360, 255, -1)
    for name in names:
        cv2.imwrite(str(output_directory / f"{name}.png"), mask)
    (output_directory / "test.txt").write_text("\n".join(names[::5]))


def build_full(output_directory: Path, assets: Path, size: InputSize) -> None:
    """The planned dataset, with links to a rendered shard in place of those that it lacks."""
    shutil.copytree(
        output_directory.parent / "data",
        output_directory,
        copy_function=_create_link,
        dirs_exist_ok=True,
    )
    metadata = DatasetMetadata.load(output_directory)
    rendered = metadata.find_rendered_mask()
    if rendered.all():
        return
    longest = int(np.argmax(rendered * metadata.plan.shards["count"]))
    # Where a figure can stand depends on the distance that it was rendered from.
    metadata.plan.shards["distance_m"] = metadata.plan.shards["distance_m"][longest]
    metadata.plan.save(metadata.paths.plan_path)
    for shard in np.flatnonzero(~rendered).tolist():
        metadata.get_shard_path(shard).parent.mkdir(parents=True, exist_ok=True)
        _create_link(metadata.get_shard_path(longest), metadata.get_shard_path(shard))


def _create_link(source: str | Path, link: str | Path) -> None:
    Path(link).hardlink_to(source)


def _write_photo(megapixels: float, photo: Path, mask: Path) -> None:
    """The studio's example person, nearly as tall as the frame, with sensor-like noise."""
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5)
    frame = (4 * height // 3, height)
    cutout = Path(studio.__file__).with_name("page") / "example/cutout.png"
    figure = Image.open(cutout).convert("RGBA")
    figure = figure.crop(figure.getbbox()).resize((9 * height // 20, 9 * height // 10))
    image = Image.open(cutout.with_name("background.jpg")).convert("RGB").resize(frame)
    image.paste(figure, corner := (height // 3, height // 30), figure)
    grain = np.random.default_rng(0).integers(0, 6, (*frame[::-1], 3), np.uint8)
    Image.fromarray(np.asarray(image).clip(max=250) + grain).save(photo, quality=92)
    alpha = Image.new("L", frame)
    alpha.paste(figure.getchannel("A"), corner)
    alpha.save(mask, compress_level=1)


def build_photo(output_directory: Path, assets: Path, size: InputSize) -> None:
    _write_photo(size.megapixels, output_directory / "photo.jpg", output_directory / "mask.png")


def build_album(output_directory: Path, assets: Path, size: InputSize) -> None:
    """Photos of 1 megapixel, laid out for `apply` and, in `pairs`, for `evaluate` and `train`."""
    _write_photo(
        1, before := output_directory / "before.jpg", mask := output_directory / "mask.png"
    )
    Image.open(before).point(lambda level: 0.9 * level).save(
        after := output_directory / "after.jpg"
    )
    for directory in ("photos", "pairs"):
        (output_directory / directory).mkdir()
    for name in generate_names(size.photos):
        _create_link(before, output_directory / "photos" / f"{name}.jpg")
        _create_link(mask, output_directory / "photos" / f"{name}_mask.png")
        for source in (before, after, mask):
            _create_link(source, output_directory / "pairs" / f"{name}_{source.name}")


def build_checkpoints(output_directory: Path, assets: Path, size: InputSize) -> None:
    """Random weights in the files that SIDNet's authors released."""
    import torch

    from harmonize.models.registry import build_model
    from harmonize.models.upstream.checkpoints import MODULE_SOURCES, UPSTREAM_CONFIG

    model, files = build_model(UPSTREAM_CONFIG), {}
    for module, (name, entry) in MODULE_SOURCES.items():
        state = getattr(model, module).state_dict()
        files[name] = files.get(name, {}) | ({entry: state} if entry else state)
    for name, content in files.items():
        torch.save(content, output_directory / name)


if __name__ == "__main__":
    target, source = map(Path, sys.argv[1:])
    shutil.rmtree(partial := target.with_suffix(".partial"), ignore_errors=True)
    partial.mkdir(parents=True)
    globals()[f"build_{target.name}"](partial, source, SIZES[target.parent.name])
    partial.rename(target)
