"""What `benchmarks.commands` times: every command and public call, at two sizes.

The large input has 100 models, 500 panoramas, 228,000 planned renders, 120 built-in figures, a
photo of 120 megapixels, 200 small photos and one 16k panorama. Work that would take many minutes on
it is timed until its first outputs exist.
"""

from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

MIRROR_PORT, PAGE_PORT = 18765, 18766


class InputSize(NamedTuple):
    models: int
    panoramas: int
    poses: int
    lightings: int
    panorama_px: int
    figures: int
    megapixels: float
    photos: int
    part: str
    """What is really rendered."""


SIZES = {
    "small": InputSize(2, 8, 1, 16, 1024, 2, 0.3, 3, "1/1"),
    "large": InputSize(100, 500, 12, 190, 16384, 120, 120, 200, "1/1200"),
}


class Case(NamedTuple):
    name: str
    command: str
    """After `shadeforge`, or a program. A size's fields are filled in, and @ is its directory."""
    input_labels: tuple[str, ...] = ("",)
    """The small and the large input, for the table. With one, there is no large."""
    input_names: str = ""
    """Directories that `inputs` builds."""
    output_paths: str = "out"
    """What an earlier run of the case left."""
    stop_condition: Callable[[Path], bool] | None = None


def is_page_served(directory: Path) -> bool:
    with suppress(OSError):
        (connection := HTTPConnection("127.0.0.1", PAGE_PORT)).request("GET", "/")
        return connection.getresponse().status == 200
    return False


def make_file_count_condition(count: int, pattern: str) -> Callable[[Path], bool]:
    return lambda directory: sum(1 for _ in directory.glob(pattern)) >= count


ASSETS = ("10 assets", "600")
PANORAMAS = ("8 panoramas", "500")
WIDTHS = ("1k", "16k")
RENDERS = ("32 renders", "228,000")
PART = ("32 renders", "190 of 228,000")
PIXELS = ("0.3 megapixels", "120")
PHOTOS = ("3 photos", "200")
PAGE = f"--port {PAGE_PORT} --no-browser"
DATASET = "import itertools, shadeforge; data = shadeforge.open_dataset('@full')"
PHOTO = (
    "import cv2, numpy, shadeforge; "
    "photo, mask = cv2.imread('@photo/photo.jpg'), cv2.imread('@photo/mask.png', 0)"
)

# A case may use what earlier cases made: @library, @data, @run, and the last export and cut-out.
CASES = [
    Case("baseline: import numpy", "import numpy"),
    Case("baseline: import torch", "import torch"),
    Case("import shadeforge", "import shadeforge"),
    Case("doctor", "doctor"),
    Case("completion", "completion bash"),
    Case("assets figures", "assets figures @out --count {figures}", ("2 figures", "120")),
    Case(
        "assets places",
        "assets places @out --count {figures}",
        ("2 places", "10 of 120"),
        stop_condition=make_file_count_condition(10, "out/*.exr"),
    ),
    Case(
        "assets add",
        "assets add @library @models @panoramas",
        ASSETS,
        "models panoramas",
        "library/library.toml library/prepared library/.hashes.json",
    ),
    Case("assets add, again", "assets add @library @models @panoramas", ASSETS),
    Case(
        "assets add, one wide panorama",
        "assets add @lone @wide --split train",
        WIDTHS,
        "wide",
        "lone",
    ),
    Case(
        "assets fetch, from loopback",
        "assets fetch polyhaven @out --limit 0 --resolution 1k "
        f"--server http://127.0.0.1:{MIRROR_PORT}/{{name}}/mirror",
        PANORAMAS,
        "panoramas mirror",
    ),
    Case("assets list", "assets list @library", ASSETS),
    Case("assets check", "assets check @library", ASSETS),
    Case(
        "assets check --sheet, the first sheet",
        "assets check @library --sheet @out/sheet.jpg",
        ("10 assets", "200 of 600"),
        stop_condition=make_file_count_condition(1, "out/sheet.jpg"),
    ),
    Case(
        "annotate --auto",
        "annotate @unannotated --auto",
        ("8 panoramas", "20 of 500"),
        "unannotated",
        "unannotated",
        make_file_count_condition(20, "unannotated/ground/*.json"),
    ),
    Case(
        "annotate --import",
        "annotate @unannotated --import @masks",
        PANORAMAS,
        "unannotated masks",
        "unannotated",
    ),
    Case(
        "assets split",
        "assets split @unannotated --test @masks/test.txt",
        ASSETS,
        "unannotated masks",
        "unannotated",
    ),
    Case(
        "annotate --auto --method colour",
        "annotate @library --auto --method colour",
        PANORAMAS,
        output_paths="library/ground library/.previews",
    ),
    Case(
        "annotate --auto --method colour, one wide panorama",
        "annotate @lone --auto --method colour",
        WIDTHS,
        output_paths="lone/ground lone/.previews",
    ),
    Case(
        "annotate, until the page is up",
        f"annotate @library {PAGE}",
        PANORAMAS,
        stop_condition=is_page_served,
    ),
    Case(
        "plan",
        "plan @library @data --poses {poses} --lightings {lightings}",
        RENDERS,
        output_paths="data/dataset.json data/plan data/panoramas",
    ),
    Case("plan, again", "plan @library @data", RENDERS),
    Case("plan, one wide panorama", "plan @lone @out", WIDTHS),
    Case("submit --dry-run", "submit @data --dry-run", RENDERS, output_paths="data/shards"),
    Case(
        "render", "render @data --part {part} --device cpu", PART, output_paths="data/shards full"
    ),
    Case("verify", "verify @data", PART),
    Case("status", "status @full", RENDERS, "full"),
    Case("preview", "preview @full @out/sheet.jpg", RENDERS, "full"),
    Case("report", "report @full @out/report.html", RENDERS, "full"),
    *(
        Case(
            f"export --format {layout}, until {what}",
            f"export @full @out --format {layout} --allow-restricted",
            RENDERS,
            "full",
            stop_condition=make_file_count_condition(count, f"out/{pattern}"),
        )
        for layout, what, count, pattern in (
            ("iharmony4", "200 tuples", 200, "*/real_images/*.jpg"),
            ("webdataset", "256 tuples", 1, "train/*.tar"),
        )
    ),
    Case(
        "export --format illumharmony",
        "export @data @exported --format illumharmony --allow-restricted",
        PART,
        output_paths="exported",
    ),
    Case("import", "import @exported @out", ("32 renders", "190")),
    Case("train --steps 30", "train @full @run --steps 30", RENDERS, "full", "run"),
    Case(
        "train --model parametric --steps 30",
        "train @album/pairs @out --model parametric --steps 30",
        PHOTOS,
        "album",
    ),
    Case("evaluate --limit 100", "evaluate @full --limit 100 --lpips off", RENDERS, "full"),
    Case(
        "compare --limit 20",
        "compare @full @run parametric --limit 20 --lpips off",
        RENDERS,
        "full",
    ),
    Case("evaluate, on photos", "evaluate @album/pairs --lpips off", PHOTOS, "album"),
    Case("apply", "apply @photo/photo.jpg @photo/mask.png @out/photo.jpg", PIXELS, "photo"),
    Case(
        "apply --shadow",
        "apply @photo/photo.jpg @photo/mask.png @out/photo.jpg --shadow",
        PIXELS,
        "photo",
    ),
    Case("segment", "segment @photo/photo.jpg @out/mask.png", PIXELS, "photo"),
    Case(
        "segment --cutout",
        "segment @photo/photo.jpg @out/mask.png --cutout @out/cutout.png",
        PIXELS,
        "photo",
    ),
    Case(
        "apply --position",
        "apply @out/cutout.png @photo/photo.jpg @pasted.jpg --position 0 0 --scale 0.8",
        PIXELS,
        "photo",
        "pasted.jpg",
    ),
    Case("apply, on a directory", "apply @album/photos @album/photos @out", PHOTOS, "album"),
    Case("studio, until the page is up", f"studio {PAGE}", stop_condition=is_page_served),
    Case(
        "import-weights",
        "import-weights @checkpoints @out/w.safetensors",
        input_names="checkpoints",
    ),
    Case("open_dataset", DATASET, RENDERS, "full"),
    Case(
        "renders, up to 200",
        f"{DATASET}; all(itertools.islice(data.renders(), 200))",
        RENDERS,
        "full",
    ),
    Case(
        "tuples, 200 draws",
        f"{DATASET}; all(map(data.tuples('train').draw, range(200)))",
        RENDERS,
        "full",
    ),
    Case("harmonize", f"{PHOTO}; shadeforge.harmonize(photo, mask)", PIXELS, "photo"),
    Case(
        "harmonize, with the shadow",
        f"{PHOTO}; shadeforge.harmonize(photo, mask, shadow=True)",
        PIXELS,
        "photo",
    ),
    Case(
        "load_model, and a call",
        f"{PHOTO}; shadeforge.load_model('@run')(photo, mask)",
        PIXELS,
        "photo",
    ),
    Case(
        "metrics, all three",
        f"{PHOTO}; from shadeforge.metrics import compute_fmae, compute_fpsnr, compute_fssim; "
        "image, mask = photo / numpy.float32(255), mask / numpy.float32(255); "
        "[f(image, image[::-1], mask) for f in (compute_fmae, compute_fpsnr, compute_fssim)]",
        PIXELS,
        "photo",
    ),
    *(
        Case(
            f"{name}, 20 items",
            f"{DATASET}; list(itertools.islice(shadeforge.{name}(data.tuples('train')), 20))",
            RENDERS,
            "full",
        )
        for name in ("TupleDataset", "TupleStream")
    ),
    Case(
        "train(steps=5)",
        "import shadeforge; shadeforge.train('@full', '@out', steps=5)",
        RENDERS,
        "full",
    ),
    Case(
        "evaluate(limit=20)",
        "import shadeforge; shadeforge.evaluate('@full', "
        "{{'copy': lambda image, mask: image}}, limit=20, lpips='off')",
        RENDERS,
        "full",
    ),
    Case(
        "demo", "demo @out --figures 5 --size 96x72 --steps 10", ("5 figures at 96x72, 10 steps",)
    ),
]
