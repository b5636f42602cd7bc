"""Driving the studio page in a browser."""

import io
from base64 import b64encode

import numpy as np
from PIL import Image
from playwright.sync_api import expect

DROP_FILES_JS = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, base64] of files) {
        const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt());
        dataTransfer.items.add(new File([bytes], name));
    }
    const event = new DragEvent("drop", {dataTransfer, bubbles: true});
    document.getElementById("workspace").dispatchEvent(event);
}"""


def encode_pixels(pixels, image_format="PNG"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), image_format, compress_level=0)
    return stream.getvalue()


def choose_file(page, role, content, name="image.png"):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.set_input_files(f"#{role}", file)


def drop_files(page, contents_by_name):
    page.evaluate(
        DROP_FILES_JS, [[name, b64encode(data).decode()] for name, data in contents_by_name.items()]
    )


def wait_for_preview(page):
    expect(page.locator("#tasks")).to_be_empty(timeout=180_000)  # the first selection loads models
    expect(page.locator("#stage")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#result")).to_be_visible()


def drag_element(page, selector, dx, dy):
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + dx, y + dy, steps=2)
    page.mouse.up()
    wait_for_preview(page)


def download_pixels(page):
    with page.expect_download() as download:
        page.click("#download")
    return np.asarray(Image.open(download.value.path()))


def get_file_name(page, role):
    return page.locator(f'[data-role="{role}"] span')


def get_placement(page):
    """Return the number fields: x, y and the scale in percent."""
    return [float(page.input_value(name)) for name in ("#position-x", "#position-y", "#scale")]
