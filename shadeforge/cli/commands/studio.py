"""shadeforge studio"""

from pathlib import Path

from harmonize.config import Device
from shadeforge_core.config import Port

DEFAULT_PORT = 8766


def run_studio(
    model: str | None = None,
    weights: Path | None = None,
    device: Device = "auto",
    port: Port | None = None,
    browser: bool = True,
) -> None:
    """Select a subject, place it on a background and see it harmonized, in the browser.

    Args:
        model: The shipped model to use. By default sidnet-photo. parametric cannot rotate light.
        weights: A weights file or a run directory, instead of a shipped model. For your own
            network, add --model package.module:factory.
        device: Where the network runs.
        port: The page's port on 127.0.0.1. By default 8766, or a free port if that is in use.
        browser: Open the page in the browser.
    """
    from shadeforge.cli.serving import serve_page
    from shadeforge_core.web.server import create_listener

    # A port conflict is reported before the slow import of torch.
    with create_listener(port, DEFAULT_PORT) as listener:
        from harmonize.inference import Harmonizer
        from harmonize.photos.segmentation import Segmenter
        from harmonize.studio.server import create_studio_app
        from harmonize.weights import load_selected_model

        harmonizer = Harmonizer(load_selected_model(weights, model), device)
        app = create_studio_app(harmonizer, Segmenter(device=device))
        serve_page(app, listener, open_browser=browser)
