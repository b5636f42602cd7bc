"""A small directory in the layout of the IllumHarmony release, written without shadeforge."""

import numpy as np
import OpenEXR
from PIL import Image

WIDTH_PX, HEIGHT_PX = 160, 120
FIGURE_BOX = np.s_[10:110, 70:90]
PANORAMAS = {"train": ("Field", "Field_02"), "test": ("quarry", "quarry_01")}
HUMANS = {"train": "Man 0001", "test": "Wom0042-HD2"}
THETAS_DEG = (0, 90)
TEST_LINES = (
    # input, target, foot row and foot column
    (("quarry", 0), ("quarry_01", 90), 102, 40),
    (("quarry_01", 0), ("quarry_01", 90), 88, 1),  # the same target, shifted into the frame
    (("quarry_01", 90), ("quarry", 0), 55, 100),  # above the horizon
)


def get_figure_color(panorama, theta_deg):
    return (60 + 10 * len(panorama), 100 + theta_deg, 80)


def get_background_color(panorama, theta_deg):
    return (20 + theta_deg, 10 * len(panorama), 200)


def format_list_entry(split, panorama, theta_deg):
    return f"{HUMANS[split]}/images/{panorama}/image_45_{theta_deg}.png"


def write_box_image(path, box_color, outside_color=0, box=FIGURE_BOX):
    pixels = np.full((HEIGHT_PX, WIDTH_PX, 3), outside_color, np.uint8)
    pixels[box] = box_color
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_split(directory, split):
    human_directory = directory / "objects" / HUMANS[split]
    write_box_image(human_directory / "mask_foreground/image_45.bmp", 255, outside_color=1)
    write_box_image(human_directory / "albedo/Image0001_45.png", 128)
    write_box_image(human_directory / "albedo/Image0001_145.png", 10)
    (directory / "illum_maps").mkdir()
    for index, panorama in enumerate(PANORAMAS[split]):
        radiance = np.full((32, 64, 3), 0.2 + index, np.float32)
        radiance[8, 16] = 900
        OpenEXR.File({}, {"RGB": radiance}).write(str(directory / f"illum_maps/{panorama}_2k.exr"))
        for theta_deg in THETAS_DEG:
            entry = format_list_entry(split, panorama, theta_deg)
            figure_color = get_figure_color(panorama, theta_deg)
            write_box_image(directory / "objects" / entry, figure_color, 240)
            write_box_image(directory / "objects" / entry.replace("images", "shading"), 150, 240)
            suffix = f"2.2_{theta_deg}_0_90.png"
            background_path = directory / f"background_imgs/{panorama}_{suffix}"
            write_box_image(background_path, get_background_color(panorama, theta_deg), box=())
            ground_path = directory / f"placement_binary_masks/{panorama}/background_{suffix}"
            write_box_image(ground_path, 255, box=np.s_[70:, 100:140])


def write_release(directory):
    for split in PANORAMAS:
        write_split(directory / split, split)
    train_lines = [
        format_list_entry("train", panorama, theta_deg)
        for panorama in PANORAMAS["train"]
        for theta_deg in THETAS_DEG
    ]
    (directory / "train/train_list.txt").write_text("\n".join(train_lines))
    test_lines = [
        f"{format_list_entry('test', *source)} {format_list_entry('test', *target)} {row}_{column}"
        for source, target, row, column in TEST_LINES
    ]
    windows_text = "\r\n".join([*test_lines, "", ""]).encode("utf-8-sig")
    (directory / "test/test_list.txt").write_bytes(windows_text)
    (directory / "test/illum_label").mkdir()
    (directory / "test/illum_label/sunset_sunrise.txt").write_text("quarry\n")
    (directory / "test/illum_label/night.txt").write_text("quarry_01\n")
    return directory
