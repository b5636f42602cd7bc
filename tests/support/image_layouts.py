"""Small directories in the layouts of iHarmony4, RealHM and retouchings."""

import numpy as np
from PIL import Image

HEIGHT_PX, WIDTH_PX = 48, 64
FIGURE_BOX = np.s_[8:40, 16:32]
MASK = np.zeros((HEIGHT_PX, WIDTH_PX), np.uint8)
MASK[FIGURE_BOX] = 255


def make_photo(seed):
    """The subject is as bright as its background, which is what a model has to learn."""
    rng = np.random.default_rng(seed)
    level = rng.integers(70, 150)
    return (level + rng.integers(-10, 11, (HEIGHT_PX, WIDTH_PX, 3))).astype(np.uint8)


def shift_figure(image, offset):
    result = image.astype(int)
    result[FIGURE_BOX] += offset
    return result.astype(np.uint8)


def write_png(path, image, **options):
    """Write a PNG under any extension, so that expected scores are exact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, "PNG", **options)
    return path


def write_masked_photos(directory, count):
    for index in range(count):
        write_png(directory / f"{index}.png", make_photo(index))
        write_png(directory / f"{index}_mask.png", MASK)
    return directory


def write_iharmony4(directory, offsets, train_count=0, merged=False):
    """Each subset in `offsets` gets one test photo and `train_count` training photos.

    Each photo has two composites, whose figures are shifted by plus and minus the offset.
    """
    lines_by_path = {}
    for subset, offset in offsets.items():
        for index in range(1 + train_count):
            name, split = f"{subset[1]}{index}-x", "train" if index else "test"
            list_name = f"IHD_{split}.txt" if merged else f"{subset}/{subset}_{split}.txt"
            lines = lines_by_path.setdefault(directory / list_name, [])
            write_png(directory / subset / "real_images" / f"{name}.jpg", make_photo(index))
            write_png(directory / subset / "masks" / f"{name}_7.png", MASK)
            for variant, signed_offset in enumerate((offset, -offset), 1):
                line = f"{subset}/composite_images/{name}_7_{variant}.jpg"
                write_png(directory / line, shift_figure(make_photo(index), signed_offset))
                lines.append(line if merged else line.rpartition("/")[2])
    for path, lines in lines_by_path.items():
        path.write_text("\r\n".join([*lines, ""]), encoding="utf-8-sig")
    return directory


def write_realhm(directory, offset):
    target, is_figure = make_photo(1), MASK[..., None] > 0
    images = {
        "": shift_figure(target, offset) * is_figure,
        "_small": target[FIGURE_BOX],
        "_fore": target * ~is_figure,
        "_gt": target,
        "_mask": MASK,
    }
    for subset in ("vendor_testing_1", "vendor_testing_2"):
        for suffix, image in images.items():
            write_png(directory / subset / f"1{suffix}.jpg", image)
    return directory


def write_retouchings(directory, count, pattern="{name}_{role}.png"):
    for index in range(count):
        images = {"before": make_photo(index), "after": make_photo(index) + 40, "mask": MASK}
        for role, image in images.items():
            write_png(directory / pattern.format(name=f"p{index}", role=role), image)
    return directory
