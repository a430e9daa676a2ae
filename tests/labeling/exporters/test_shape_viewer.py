"""The WebGL viewer of the exported page, against the NumPy renderer."""

import io
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image, ImageOps

from pc_osal.labeling.export import export_batch
from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.renderer import START_VIEW
from pc_osal.storage.lazy_rows import create_object_array
from pc_osal.viewing import viewer_data
from pc_osal.viewing.preview import render_image

_parts = trimesh.creation.box([1.6, 0.4, 0.2]) + trimesh.creation.cone(0.2, 0.9).apply_translation(
    [0.6, 0, 0]
)
MESH = Geometry(np.float32(_parts.vertices), np.array(_parts.faces))
_scan_points = np.float32(_parts.sample(70_000, seed=0))
GEOMETRIES = {
    "mesh": MESH,
    "point colors": replace(MESH, colors=np.uint8(180 + 80 * MESH.points)),
    "face colors": replace(MESH, face_colors=np.uint8(180 + 80 * _parts.triangles_center)),
    "scan": Geometry(_scan_points, colors=np.uint8(180 + 80 * _scan_points)),
}


@pytest.fixture
def open_shapes(browser, make_batch, tmp_path):
    """Yield a function that exports geometries and returns the batch and its open page."""
    context = browser.new_context(offline=True, has_touch=True)
    errors = []
    context.on("weberror", lambda report: errors.append(report.error))

    def open_page(*geometries, script=""):
        batch = replace(make_batch(len(geometries)), geometries=create_object_array(geometries))
        export_batch(batch, tmp_path)
        page = context.new_page()
        page.add_init_script(script)
        page.goto((tmp_path / "index.html").as_uri())
        return batch, page

    yield open_page
    context.close()
    assert errors == []


def read_canvas(page):
    data = page.evaluate("""async () => {
        await new Promise(requestAnimationFrame);
        const canvas = document.getElementById("viewer");
        const blob = await new Promise((resolve) => canvas.toBlob(resolve));
        return [...new Uint8Array(await blob.arrayBuffer())];
    }""")
    return Image.open(io.BytesIO(bytes(data))).convert("RGB")


def crop_to_shape(image):
    return image.crop(ImageOps.invert(image).getbbox())


def is_displayed(page, geometry, view=START_VIEW):
    """Return whether the canvas has the silhouette and the hues of the NumPy render."""
    actual, expected = (
        np.asarray(crop_to_shape(image).resize((100, 100))).astype(float) + 1
        for image in (read_canvas(page), render_image(geometry, 400, view))
    )
    masks = [pixels.min(axis=2) < 220 for pixels in (actual, expected)]
    both, hues = masks[0] & masks[1], [p / p.sum(axis=2, keepdims=True) for p in (actual, expected)]
    overlap = both.sum() / (masks[0] | masks[1]).sum()
    return overlap > 0.85 and np.abs(hues[0] - hues[1])[both].mean() < 0.02


def test_each_id_shows_its_geometry_with_its_colors(open_shapes):
    batch, page = open_shapes(*GEOMETRIES.values())
    ids = [item.sample_id for item in batch.items]
    for _ in ids:
        assert is_displayed(page, batch.geometries[ids.index(page.inner_text("#sample-id"))])
        page.keyboard.press("ArrowRight")


def test_the_key_and_the_button_switch_to_the_points(open_shapes):
    batch, page = open_shapes(MESH)
    page.keyboard.press("m")
    assert is_displayed(page, Geometry(batch.samples[0]))
    assert not is_displayed(page, MESH)
    page.click("#viewer-points")
    assert is_displayed(page, MESH)


def test_mouse_and_touch_turn_and_zoom(open_shapes):
    _, page = open_shapes(MESH)
    width = crop_to_shape(read_canvas(page)).width
    page.mouse.move(200, 200)
    page.mouse.wheel(0, 500)
    page.wait_for_timeout(200)
    assert crop_to_shape(read_canvas(page)).width / width == pytest.approx(np.exp(-0.5), abs=0.02)

    session = page.context.new_cdp_session(page)
    for event, columns in [("Start", [200, 300]), ("Move", [175, 325]), ("End", [])]:
        points = [{"x": x, "y": 200, "id": index} for index, x in enumerate(columns)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{event}", "touchPoints": points})
    ratio = crop_to_shape(read_canvas(page)).width / width
    assert ratio == pytest.approx(1.5 * np.exp(-0.5), abs=0.02)

    page.mouse.down()
    page.mouse.move(350, 300)
    page.mouse.up()
    page.mouse.move(100, 100)
    assert is_displayed(page, MESH, (START_VIEW[0] - 60, START_VIEW[1] + 40))
    assert not is_displayed(page, MESH)


def test_a_wire_is_unbroken_and_survives_a_context_loss(open_shapes):
    wire = trimesh.creation.cylinder(1e-4, 1, sections=6)
    _, page = open_shapes(Geometry(np.float32(wire.vertices), np.array(wire.faces)))
    page.evaluate("""async () => {
        const canvas = document.getElementById("viewer");
        const waitFor = (name) => new Promise((resolve) => canvas.addEventListener(name, resolve));
        const extension = canvas.getContext("webgl2").getExtension("WEBGL_lose_context");
        extension.loseContext();
        await waitFor("webglcontextlost");
        setTimeout(() => extension.restoreContext());
        await waitFor("webglcontextrestored");
    }""")
    canvas = read_canvas(page)
    assert (np.asarray(canvas) < 240).any(axis=(1, 2)).mean() > 0.8


def test_without_webgl_the_preview_is_shown(open_shapes):
    _, page = open_shapes(MESH, script="HTMLCanvasElement.prototype.getContext = () => null")
    page.wait_for_function("document.querySelector('img')?.naturalWidth === 1024")
    assert page.locator("#viewer").count() == 0
    assert page.locator("img").first.is_visible()


def test_a_large_page_divides_its_triangle_budget_among_shapes():
    scan, cloud = GEOMETRIES["scan"], _scan_points[:10]
    sizes = [len(viewer_data.encode_viewer_data(scan, cloud, count)) for count in (1, 1000)]
    assert sizes[0] - sizes[1] == 12 * (70_000 - viewer_data.PAGE_BUDGET // 1000)
