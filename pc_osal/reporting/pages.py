"""Rendering of the HTML templates."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from pc_osal.reporting import plots


def render_template(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("pc_osal.reporting"), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = lambda rate: "" if rate is None else f"{rate:.1%}"
    environment.filters["data_url"] = _encode_data_url
    return environment.get_template(template).render(**values)


def _encode_data_url(image: Figure | bytes) -> str:
    png = image if isinstance(image, bytes) else plots.encode_png(image)
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
