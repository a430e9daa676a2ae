"""An Open3D window that shows rotatable shapes in front of a background image with text.

Open3D's legacy visualizer requires only OpenGL, but it cannot render text, and moving its camera
would also move the captions. The camera is therefore fixed, one unit is one pixel, and dragging
rotates the shapes.
"""

import io
import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from pc_osal.errors import InputError
from pc_osal.rendering.renderer import START_VIEW, compute_view_rotation
from pc_osal.runtime.extras import format_install_command
from pc_osal.viewing.display import has_display
from pc_osal.viewing.tessellation import PositionedShape

INITIAL_SIZE = (1280, 800)
WINDOW_BUDGET = 500_000
"""The triangles and points of all shapes in a window, which are transformed for every frame."""
REDRAW = "redraw"
"""The event emitted when the window opens or is resized."""

_HEADLESS_HINT = (
    "Without a window, `pc-osal view --save sheet.png` draws the shapes "
    "and `pc-osal export` writes a page for labeling them in a browser."
)

# GLFW action, modifier and key codes.
_PRESS, _REPEAT = 1, 2
_CONTROL_ALT_SUPER = 0b1110
_ALL_KEYS = range(32, 349)
_KEY_NAMES = {
    **{ord(key): key.lower() for key in "0123456789QRSUCM-="},
    **{320 + digit: str(digit) for digit in range(10)},
    **{256: "escape", 259: "backspace", 266: "page up", 267: "page down", 333: "-", 334: "="},
}
_ARROW_ROTATIONS = {262: (-15, 0), 263: (15, 0), 264: (0, 15), 265: (0, -15)}

_DEGREES_PER_PIXEL = 0.4
_DEPTH_IN_PIXELS = 8


@contextmanager
def open_window(title: str) -> Iterator[Window]:
    if not has_display():
        raise InputError(
            "There is no display: DISPLAY and WAYLAND_DISPLAY are unset. Over SSH, use `ssh -X`. "
            + _HEADLESS_HINT
        )
    open3d = _import_open3d()
    visualizer = open3d.visualization.VisualizerWithKeyCallback()
    verbosity, levels = open3d.utility.VerbosityContextManager, open3d.utility.VerbosityLevel
    try:
        with verbosity(levels.Info), redirect_stdout(io.StringIO()) as log:
            created = visualizer.create_window(title, *INITIAL_SIZE)
        # If the display is unreachable, Open3D reports success and renders to an offscreen window
        # that cannot be closed. Only its log shows this.
        if not created or "offscreen" in log.getvalue().lower():
            raise InputError(
                "Open3D could not open a window. It requires a running display server (check that "
                "DISPLAY is not stale) with OpenGL 3.3; on Wayland, set XDG_SESSION_TYPE=x11. "
                + _HEADLESS_HINT
            )
        with verbosity(levels.Error):
            yield Window(open3d, visualizer)
    finally:
        visualizer.destroy_window()


def _import_open3d() -> Any:
    try:
        import open3d
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "open3d":
            message = f"Open3D is not installed. Run `{format_install_command('viewer')}`."
        else:
            message = (
                f"Importing Open3D failed ({error}). On Debian or Ubuntu, run `apt install libegl1 "
                "libgl1 libx11-6 libudev1 libusb-1.0-0 libidn2-0`."
            )
        raise InputError(f"{message} {_HEADLESS_HINT}") from error
    return open3d


class Window:
    """Handles rotation (drag, arrows, R) and closing (Esc, Q); emits other keys as events."""

    def __init__(self, open3d: Any, visualizer: Any) -> None:
        self.size = (0, 0)
        self._open3d = open3d
        self._visualizer = visualizer
        self._events: deque[str] = deque()
        self._shapes: Sequence[PositionedShape] = ()
        self._mesh = open3d.geometry.TriangleMesh()
        self._view = START_VIEW
        self._drawn_view: tuple[float, float] | None = None
        self._pointer = (0.0, 0.0)
        self._is_dragging = False
        self._scroll_offset = 0.0

        options = visualizer.get_render_option()
        options.light_on = False
        options.mesh_show_back_face = True
        # Override every key: Open3D's default bindings recolor the scene or write captures to disk.
        for code in _ALL_KEYS:
            visualizer.register_key_action_callback(code, partial(self._handle_key, code))
        visualizer.register_mouse_button_callback(self._handle_button)
        visualizer.register_mouse_move_callback(self._handle_motion)
        visualizer.register_mouse_scroll_callback(self._handle_scroll)

    @property
    def text_scale(self) -> float:
        """The font scale, proportional to the window size, which also suits high-DPI screens."""
        return max(0.75, min(self.size[0] / INITIAL_SIZE[0], self.size[1] / INITIAL_SIZE[1]))

    def iterate_events(self) -> Iterator[str]:
        """Yield `REDRAW` and the names of pressed keys until the window is closed."""
        is_open = True
        while is_open:
            is_open = self._visualizer.poll_events()
            camera = self._visualizer.get_view_control().convert_to_pinhole_camera_parameters()
            size = (camera.intrinsic.width, camera.intrinsic.height)
            if size != self.size and min(size) > 0:
                self.size = size
                yield REDRAW
            while self._events:
                event = self._events.popleft()
                if event in ("escape", "q"):
                    return
                yield event
            if self._view != self._drawn_view:
                self._update_mesh()
                self._visualizer.update_geometry(self._mesh)
            else:
                time.sleep(0.01)

    def show_page(self, background: Image.Image, shapes: Sequence[PositionedShape]) -> None:
        """Replace the scene with `shapes` and `background`, an RGB image of the window's size."""
        self._shapes = shapes
        self._visualizer.clear_geometries()
        self._visualizer.add_geometry(self._create_background_quad(background))
        self._mesh = self._open3d.geometry.TriangleMesh()
        self._update_mesh()
        if shapes:
            self._visualizer.add_geometry(self._mesh, reset_bounding_box=False)
        self._reset_camera()

    def _update_mesh(self) -> None:
        self._drawn_view = self._view
        if not self._shapes:
            return
        rotation, utility = compute_view_rotation(*self._view), self._open3d.utility
        parts = [shape.compute_triangles(rotation) for shape in self._shapes]
        starts = np.cumsum([0, *(len(part.vertices) for part in parts)]).tolist()
        vertices = np.empty((starts[-1], 3))
        for shape, part, start in zip(self._shapes, parts, starts, strict=False):
            scale = (1, 1, _DEPTH_IN_PIXELS / max(shape.radius, _DEPTH_IN_PIXELS))
            origin = (shape.center[0], self.size[1] - shape.center[1], 2 * _DEPTH_IN_PIXELS)
            vertices[start : start + len(part.vertices)] = part.vertices * scale + origin
        colors = np.concatenate([part.colors for part in parts], dtype=np.float64) / 255
        self._mesh.vertices = utility.Vector3dVector(vertices)
        self._mesh.vertex_colors = utility.Vector3dVector(colors)
        if not self._mesh.has_triangles():
            indices = [part.indices + start for part, start in zip(parts, starts, strict=False)]
            self._mesh.triangles = utility.Vector3iVector(np.concatenate(indices, dtype=np.int32))

    def _create_background_quad(self, background: Image.Image) -> Any:
        utility = self._open3d.utility
        corners = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], dtype=float)
        triangles = np.array([(0, 1, 2), (0, 2, 3)], dtype=np.int32)
        quad = self._open3d.geometry.TriangleMesh(
            utility.Vector3dVector(corners * (*self.size, 0)), utility.Vector3iVector(triangles)
        )
        quad.triangle_uvs = utility.Vector2dVector(corners[triangles.ravel(), :2])
        quad.triangle_material_ids = utility.IntVector([0, 0])
        # Four channels keep rows aligned for OpenGL at any width; textures start at the bottom.
        pixels = np.asarray(background.convert("RGBA"))[::-1].copy()
        quad.textures = [self._open3d.geometry.Image(pixels)]
        return quad

    def _reset_camera(self) -> None:
        width, height = self.size
        camera = {
            "boundingbox_min": [0, 0, 0],
            "boundingbox_max": [width, height, 0],
            "lookat": [width / 2, height / 2, 0],
            "front": [0, 0, 1],
            "up": [0, 1, 0],
            "zoom": height / 2 / max(width, height),
            # At 5 degrees the camera is orthographic, and then it does not report the window size.
            "field_of_view": 6,
        }
        status = json.loads(self._visualizer.get_view_status())
        self._visualizer.set_view_status(json.dumps(status | {"trajectory": [camera]}))

    def _rotate_view(self, azimuth: float, elevation: float) -> None:
        self._view = (self._view[0] + azimuth, min(max(self._view[1] + elevation, -90), 90))

    # Open3D callbacks. They only update state, so that no exception propagates through C++ code.

    def _handle_key(self, code: int, _visualizer: Any, action: int, modifiers: int) -> bool:
        if code in _ARROW_ROTATIONS and action in (_PRESS, _REPEAT):
            self._rotate_view(*_ARROW_ROTATIONS[code])
        elif code in _KEY_NAMES and action == _PRESS and not modifiers & _CONTROL_ALT_SUPER:
            if _KEY_NAMES[code] == "r":
                self._view = START_VIEW
            else:
                self._events.append(_KEY_NAMES[code])
        return False

    def _handle_button(self, _visualizer: Any, _button: int, action: int, _modifiers: int) -> bool:
        self._is_dragging = action == _PRESS
        return False

    def _handle_motion(self, _visualizer: Any, x: float, y: float) -> bool:
        if self._is_dragging:
            right, down = x - self._pointer[0], y - self._pointer[1]
            self._rotate_view(-right * _DEGREES_PER_PIXEL, down * _DEGREES_PER_PIXEL)
        self._pointer = (x, y)
        return False

    def _handle_scroll(self, _visualizer: Any, _right: float, up: float) -> bool:
        # Accumulate the fractional scroll steps that touchpads send.
        self._scroll_offset += up
        if abs(self._scroll_offset) >= 1:
            self._events.append("page up" if self._scroll_offset > 0 else "page down")
            self._scroll_offset = 0
        return False
