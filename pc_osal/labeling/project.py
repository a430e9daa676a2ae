"""The point-cloud project, `pc_osal.Project`."""

from pc_osal.labeling.cloud_settings import ShapeSettings
from pc_osal.labeling.projects.base import BaseProject


class Project(BaseProject):
    """A labeling project for 3D shapes, stored in a directory that `Project.init` creates.

    `init` and `configure` accept `preset` and `up_axis`: `x`, `y`, `z`, or `none` for arbitrary
    poses. By default `init` detects the up axis. In `add` and `predict`, `up_axis` overrides the
    project's up axis for the files passed. Unless `detect_axes` is false, a y-up or z-up project
    detects and turns each shape that has the other of these axes.

    They also accept `use_size`, which adds each shape's metric size to fixed features, and for the
    preset `views`: `feature_model` (a Hugging Face name or a directory), `feature_revision` (its
    commit) and `class_prompts` (a description by class name, to use instead of the name).
    """

    settings_type = ShapeSettings


open_folder = Project.open_folder
