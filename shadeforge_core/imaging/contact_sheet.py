"""Contact sheets."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from shadeforge_core.imaging.color import DisplayRGB, FloatArray, quantize

CAPTION_LINE_PX, CAPTION_MARGIN_PX = 15, 3
GAP_PX = 4


def build_contact_sheet(cells: Sequence[tuple[FloatArray, str]], column_count: int) -> DisplayRGB:
    """Lay out display-range images, each with its caption, in a grid."""
    line_count = 1 + max(caption.count("\n") for _, caption in cells)
    caption_px = CAPTION_MARGIN_PX + line_count * CAPTION_LINE_PX
    height = max(image.shape[0] for image, _ in cells) + caption_px + GAP_PX
    width = max(image.shape[1] for image, _ in cells) + GAP_PX
    row_count = -(-len(cells) // column_count)
    background_color = (24, 24, 27)
    sheet = Image.new(
        "RGB",
        (min(column_count, len(cells)) * width + GAP_PX, row_count * height),
        background_color,
    )
    font = ImageFont.load_default(12)
    for index, (image, caption) in enumerate(cells):
        cell = Image.new("RGB", (width - GAP_PX, height), background_color)
        for line_index, line in enumerate(caption.split("\n")):
            position = 1, CAPTION_MARGIN_PX + line_index * CAPTION_LINE_PX
            text = elide_text(line, font.getlength, cell.width - 1)
            ImageDraw.Draw(cell).text(position, text, fill=(225, 225, 225), font=font)
        cell.paste(Image.fromarray(quantize(image)), (0, caption_px))
        sheet.paste(cell, (GAP_PX + index % column_count * width, index // column_count * height))
    return DisplayRGB(np.asarray(sheet, np.float32) / np.float32(255))


def elide_text(text: str, measure_width: Callable[[str], float], max_width: float) -> str:
    """Replace the middle of `text` by ~ until it fits. Similar names differ at either end."""
    elided, kept_count = text, len(text)
    while kept_count > 2 and measure_width(elided) > max_width:
        kept_count -= 1
        elided = f"{text[: kept_count // 2]}~{text[-kept_count // 2 :]}"
    return elided
