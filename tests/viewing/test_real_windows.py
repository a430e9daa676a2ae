"""Open3D under Xvfb, driven by real key and mouse events and verified with screenshots."""

import signal
import sys

import numpy as np
import pytest

from pc_osal.errors import InputError
from pc_osal.rendering.geometry import compute_bounding_sphere
from pc_osal.rendering.renderer import START_VIEW, compute_view_rotation
from pc_osal.viewing.grid import Grid, show_grid
from pc_osal.viewing.label_window import LabelSession, label_in_window, render_screen
from pc_osal.viewing.preview import render_image
from pc_osal.viewing.window import INITIAL_SIZE

GRID_SCRIPT = """
from pc_osal.viewing.grid import show_grid
show_grid(batch, batch.samples[:, :, 2] > 0)
"""
LABEL_SCRIPT = """
from pc_osal.viewing.label_window import label_in_window
label_in_window(batch, print, lambda sample_id: print(sample_id, "skipped"))
"""


def classify_colors(pixels, shapes):
    """Return 0 for background, 1 for text, 2 for blue and 3 for orange pixels."""
    pixels = np.asarray(pixels).astype(int)
    blueness = pixels[..., 2] - pixels[..., 0]
    rows, columns = np.ogrid[: len(pixels), : pixels.shape[1]]
    is_inside = np.zeros(blueness.shape, bool)
    for shape in shapes:
        is_inside |= np.hypot(columns - shape.center[0], rows - shape.center[1]) <= shape.radius
    conditions = [is_inside & (blueness > 8), blueness < -8, pixels.sum(axis=2) < 400]
    return np.select(conditions, [2, 3, 1])


def is_page_displayed(program, page, view=START_VIEW):
    """Return whether the screenshot matches the text of `page` and its NumPy-rendered shapes."""
    background, shapes = page
    expected = background.copy()
    for shape in shapes:
        # The window fits the bounding sphere, and the renderer the projection's bounding box.
        geometry, (center, radius) = shape.geometry, compute_bounding_sphere(shape.geometry)
        projected = (geometry.points - center) @ compute_view_rotation(*view)[:2].T * (1, -1)
        margin = 2 * geometry.splats.display_radius if geometry.triangles is None else 0
        scale = shape.radius / radius
        image_size = round((np.ptp(projected, axis=0).max() + margin) * scale / 0.9)
        middle = shape.center + (projected.min(axis=0) + projected.max(axis=0)) / 2 * scale
        corner = tuple(np.rint(middle - image_size / 2).astype(int))
        image = render_image(geometry, image_size, view)
        mask = image.convert("L").point(lambda gray: 255 * (gray < 255))
        expected.paste(image, corner, mask)
    expected, actual = (classify_colors(x, shapes) for x in (expected, program.take_screenshot()))
    if expected.shape != actual.shape:
        return False
    return all(
        np.sum((expected == color_class) & (actual == color_class)) + 100
        >= min_overlap * np.sum((expected == color_class) | (actual == color_class))
        for color_class, min_overlap in ((1, 0.9), (2, 0.7), (3, 0.7))
    )


def test_grid_shows_captions_and_shapes_and_follows_mouse_keys_and_resizing(
    display, start_program, make_batch
):
    batch = make_batch(3)
    grid = Grid(batch, batch.samples[:, :, 2] > 0)
    program = start_program(display, GRID_SCRIPT, batch)
    program.find_window()
    program.wait_until(lambda: is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1)))

    rotated_view = (START_VIEW[0] - 60, START_VIEW[1] + 40)
    assert not is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1), rotated_view)
    program.run_xdotool("mousedown 1 mousemove_relative 150 100 mouseup 1")
    program.wait_until(
        lambda: is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1), rotated_view)
    )

    program.run_xdotool(f"key r c equal equal click 5 windowsize {program.window} 961 703")
    for key in ("c", "=", "=", "page down"):
        grid.handle_key(key)
    assert grid.visible_indices == range(2, 3)
    program.wait_until(
        lambda: is_page_displayed(program, grid.render_page((961, 703), 961 / INITIAL_SIZE[0]))
    )

    program.run_xdotool("key p d o Escape")
    assert program.wait_for_exit() == 0
    assert list(program.working_directory.iterdir()) == [], "Open3D's capture keys wrote files"


def test_meshes_are_drawn_and_m_switches_to_the_points(display, start_program, make_mesh_batch):
    batch = make_mesh_batch()
    grid = Grid(batch)
    program = start_program(display, GRID_SCRIPT.replace(", batch.samples[:, :, 2] > 0", ""), batch)
    program.find_window()
    program.wait_until(lambda: is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1)))
    grid.handle_key("m")
    assert not is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1))
    program.run_xdotool("key m")
    program.wait_until(lambda: is_page_displayed(program, grid.render_page(INITIAL_SIZE, 1)))


def test_labeling_40_classes_records_each_label_immediately(display, start_program, make_batch):
    batch = make_batch(5, [f"class{number}" for number in range(1, 41)])
    session = LabelSession(batch, lambda *_: None, lambda _: None)
    program = start_program(display, LABEL_SCRIPT, batch)
    program.find_window()
    program.wait_until(lambda: is_page_displayed(program, render_screen(session, INITIAL_SIZE, 1)))

    program.run_xdotool("key 3 7")
    program.wait_until(lambda: program.read_output() == ["s-0 class37"])
    session.handle_key("3")
    session.handle_key("7")
    program.wait_until(lambda: is_page_displayed(program, render_screen(session, INITIAL_SIZE, 1)))

    # The X server starts auto-repeating a held key after about 0.66 s.
    program.run_xdotool(
        "keydown u sleep 1.2 keyup u key ctrl+s s BackSpace KP_0 KP_2 u u u BackSpace"
    )
    program.run_xdotool("key Escape")
    assert program.wait_for_exit() == 0
    assert program.read_output() == [
        "s-0 class37",
        "s-1 unknown",
        "s-2 skipped",
        "s-2 None",
        "s-2 class2",
        "s-3 unknown",
        "s-4 unknown",
        "s-4 None",
    ]


def test_sigint_closes_the_window(display, start_program, make_batch):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + LABEL_SCRIPT
    batch = make_batch()
    program = start_program(display, code, batch)
    program.find_window()
    first = render_screen(LabelSession(batch, print, print), INITIAL_SIZE, 1)
    program.wait_until(lambda: is_page_displayed(program, first))
    program.process.send_signal(signal.SIGINT)
    assert program.wait_for_exit() == -signal.SIGINT


def test_unreachable_display_raises_instead_of_rendering_offscreen(
    dead_display, start_program, make_batch, capfd
):
    assert start_program(dead_display, GRID_SCRIPT, make_batch()).wait_for_exit() == 1
    assert "InputError: Open3D could not open a window" in capfd.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names its display in a variable")
def test_missing_display_error_suggests_alternatives(monkeypatch, make_batch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(InputError, match=r"no display.*--save.*export"):
        show_grid(make_batch())
    with pytest.raises(InputError, match="no display"):
        label_in_window(make_batch(), print, print)


def test_missing_open3d_error_names_the_extra(monkeypatch, make_batch):
    monkeypatch.setenv("DISPLAY", "never opened")
    monkeypatch.setitem(sys.modules, "open3d", None)
    with pytest.raises(InputError, match=r"pip install 'pc-osal\[viewer\]'"):
        show_grid(make_batch())


def test_missing_system_library_error_names_the_packages(monkeypatch, tmp_path, make_batch):
    (tmp_path / "open3d.py").write_text("raise ImportError('libusb-1.0.so.0: cannot open')")
    monkeypatch.setenv("DISPLAY", "never opened")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "open3d", raising=False)
    with pytest.raises(InputError, match=r"libusb-1.0.so.0.*apt install.*libusb-1.0-0"):
        show_grid(make_batch())
