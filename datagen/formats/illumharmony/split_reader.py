"""Parsing the lists, labels and file names of one split directory."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from assets_manifest.schema import LightingClass, Split
from datagen.formats.illumharmony.layout import (
    EXTRAS_PATH,
    LABEL_PATHS,
    PANORAMA_DIRECTORY_NAME,
    Extras,
    ListedTuple,
    PoseKey,
    RenderKey,
    ViewKey,
    get_list_name,
)
from shadeforge_core.errors import InvalidFileError, MissingFileError

ARCHIVE_ROOT_NAME = "IllumHarmonyDataset"
NAME_PATTERN = r"(?!\.\.?/)([^/\x00-\x1f]{1,200})"  # excludes path traversal
RENDER_PATTERN = rf"(?:\./)?{NAME_PATTERN}/images/{NAME_PATTERN}/image_(\d{{1,3}})_(\d{{1,3}})\.png"
TRAIN_LINE_PATTERN = re.compile(RENDER_PATTERN)
TEST_LINE_PATTERN = re.compile(rf"{RENDER_PATTERN}\s+{RENDER_PATTERN}\s+(\d{{1,4}})_(\d{{1,4}})")
RENDER_SYNTAX = "<human>/images/<panorama>/image_<yaw>_<theta>.png"


class SplitReader:
    """The directory train/ or test/ of a dataset to import."""

    def __init__(self, directory: Path, split: Split) -> None:
        self.directory = directory
        self.split = split
        self.list_path = directory / get_list_name(split)
        extras_path = directory / EXTRAS_PATH
        self.extras = Extras.load(extras_path) if extras_path.exists() else Extras()
        self.test_tuples = list(_parse_test_list(self.list_path)) if split == "test" else []
        self.targets = [listed.target for listed in self.test_tuples]
        if split == "train":
            self.targets += _parse_training_list(self.list_path)
            if (validation_list_path := directory / get_list_name("val")).exists():
                self.targets += _parse_training_list(validation_list_path)
        self.renders = sorted({*self.targets, *(listed.source for listed in self.test_tuples)})

    def find_albedo_path(self, pose: PoseKey) -> Path:
        default_path, suffix = self.directory / pose.albedo_path, f"_{pose.yaw_deg}.png"
        if default_path.exists():
            return default_path
        matches = list(default_path.parent.glob(f"[!.]*{suffix}"))
        if len(matches) != 1:
            raise InvalidFileError(
                f"{default_path.parent} has {len(matches)} files that end in {suffix}, expected 1."
            )
        return matches[0]

    def find_panorama_path(self, name: str) -> Path:
        """Match the exact stem, else a resolution suffix, else any otherwise unclaimed prefix."""
        longer_names = tuple(
            other for other in self._panorama_names - {name} if other.startswith(name)
        )
        paths = [path for path in self._panorama_paths if path.name.startswith(name)]
        matches = (
            [path for path in paths if path.stem == name]
            or [path for path in paths if re.fullmatch(r"[_-]?\d+[kK]", path.stem[len(name) :])]
            or [path for path in paths if not path.name.startswith(longer_names)]
        )
        if len(matches) != 1:
            raise InvalidFileError(
                f"{self.directory / PANORAMA_DIRECTORY_NAME} has {len(matches)} .exr files that "
                f"match {name}, expected 1. Name the right one {name}.exr."
            )
        return matches[0]

    def read_labels(self) -> dict[str, LightingClass]:
        """Return the lighting classes by panorama name."""
        return {
            re.sub(r"(?i)\.(exr|hdr)$", "", name): lighting
            for lighting, label_path in LABEL_PATHS.items()
            if (self.directory / label_path).exists()
            for _, name in _read_lines(self.directory / label_path)
        }

    def read_file_sizes(self) -> dict[str, int]:
        """Return the size of every file that the list needs, or raise if any is missing."""
        paths = [
            path
            for render in self.renders
            for path in (render.image_path, render.shading_path, render.pose.mask_path)
        ]
        paths += [listed.target.view.background_path for listed in self.test_tuples]
        sizes, missing_paths = {}, []
        for path in dict.fromkeys(paths):
            try:
                sizes[path] = (self.directory / path).stat().st_size
            except (FileNotFoundError, NotADirectoryError):
                missing_paths.append(path)
        if missing_paths:
            raise MissingFileError(
                f"{self.list_path} names files that are missing: {len(missing_paths):,}, of which "
                f"the first is {missing_paths[0]}. Unpack the whole archive, or remove their lines."
            )
        return sizes

    @cached_property
    def _panorama_names(self) -> set[str]:
        return {render.view.panorama for render in self.renders}

    @cached_property
    def _panorama_paths(self) -> list[Path]:
        directory = self.directory / PANORAMA_DIRECTORY_NAME
        return sorted(directory.glob("*.exr", case_sensitive=False))


def open_splits(source_directory: Path) -> list[SplitReader]:
    """Open train/, test/ or both, whichever exist."""
    splits: tuple[Split, ...] = ("train", "test")
    for directory in (source_directory, source_directory / ARCHIVE_ROOT_NAME):
        readers = [
            SplitReader(directory.absolute() / split, split)
            for split in splits
            if (directory / split / get_list_name(split)).is_file()
        ]
        if readers:
            return readers
    raise MissingFileError(
        f"{source_directory} has no train/train_list.txt or test/test_list.txt. Pass the unpacked "
        "directory that holds train and test."
    )


def _parse_training_list(path: Path) -> Iterator[RenderKey]:
    for location, line in _read_lines(path):
        if not (match := TRAIN_LINE_PATTERN.fullmatch(line)):
            raise InvalidFileError(f"{location}: expected {RENDER_SYNTAX}. Correct or remove it.")
        yield _create_render_key(*match.groups())


def _parse_test_list(path: Path) -> Iterator[ListedTuple]:
    for location, line in _read_lines(path):
        if not (match := TEST_LINE_PATTERN.fullmatch(line)):
            raise InvalidFileError(
                f"{location}: expected two of {RENDER_SYNTAX}, then <row>_<column>. Correct it."
            )
        fields = match.groups()
        source, target = _create_render_key(*fields[:4]), _create_render_key(*fields[4:8])
        if source.pose != target.pose:
            raise InvalidFileError(
                f"{location}: the input's pose {source.pose} and the target's pose {target.pose} "
                "share no mask. Remove the line."
            )
        yield ListedTuple(source, target, *map(int, fields[8:]))


def _create_render_key(human: str, panorama: str, yaw_deg: str, theta_deg: str) -> RenderKey:
    return RenderKey(PoseKey(human, int(yaw_deg)), ViewKey(panorama, int(theta_deg)))


def _read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each nonblank line, preceded by its location for error messages."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidFileError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for line_number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            yield f"line {line_number} of {path}", line.strip().replace("\\", "/")
