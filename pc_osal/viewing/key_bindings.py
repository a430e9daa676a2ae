"""The class key bindings of the labeling window and the exported page."""

from collections.abc import Sequence


def assign_class_keys(classes: Sequence[str]) -> dict[str, str]:
    """Map a digit code to each of `classes`.

    All codes have equal length, so the last digit submits the label without Enter. Digits, unlike
    letters, have the same location on every keyboard layout.
    """
    if len(classes) <= 10:
        return dict(zip("1234567890", classes, strict=False))
    digit_count = len(str(len(classes)))
    return {f"{number:0{digit_count}}": name for number, name in enumerate(classes, start=1)}
