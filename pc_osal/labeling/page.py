"""The labeling page as one HTML document, for an export and for the app."""

import base64
from collections.abc import Mapping
from functools import cache
from typing import Literal

from pc_osal.labeling.export_job import TEMPLATES
from pc_osal.modality.medium import Medium

PageKind = Literal["exported", "served"]


def render_page(kind: PageKind, medium: Medium, data: Mapping[str, object], nonce: str = "") -> str:
    """Return the page. Its scripts read `data` as `page`; `nonce` is for a security policy."""
    return TEMPLATES.get_template(f"{kind}/index.html").render(
        page={"noun": medium.noun, "viewer": medium.viewer_settings, **data},
        noun=medium.noun,
        viewer_script=medium.viewer_script,
        import_map={"imports": _encode_modules(kind, medium.viewer_script)},
        nonce=nonce,
    )


@cache
def _encode_modules(kind: PageKind, viewer_script: str | None) -> dict[str, str]:
    """Return a data URL for each module, because a page from disk cannot import module files."""
    assert TEMPLATES.loader is not None
    directories = {"common", kind, (viewer_script or "common").partition("/")[0]}
    sources = {
        name: TEMPLATES.loader.get_source(TEMPLATES, name)[0]
        for name in TEMPLATES.list_templates(["js"])
        if name.partition("/")[0] in directories
    }
    sources["main.js"] = f'import "{kind}/main.js";'
    sources["viewer.js"] = (
        f'export * from "{viewer_script}";'
        if viewer_script
        else "export const createViewer = null;"
    )
    return {
        name: "data:text/javascript;charset=utf-8;base64,"
        + base64.b64encode(f"{source}\n//# sourceURL={name}".encode()).decode()
        for name, source in sources.items()
    }
