"""The Jinja environment of all reports. Their templates extend page.html, and escape all text."""

from typing import Any

import jinja2
from markupsafe import Markup

ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("shadeforge.reports"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_template(name: str, /, **values: Any) -> Markup:
    return Markup(ENVIRONMENT.get_template(name).render(**values))
