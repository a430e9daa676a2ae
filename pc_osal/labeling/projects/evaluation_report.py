"""The result of `evaluate`, as text, JSON and a page."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pc_osal.errors import InputError
from pc_osal.evaluation.confusion import ClassMetrics, ErrorCounts
from pc_osal.labeling.projects.add_report import describe_bad_files
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list, format_table
from pc_osal.storage.files import write_text

if TYPE_CHECKING:
    from PIL.Image import Image

_PAGE_MARKER = '<meta name="generator" content="pc-osal evaluate">'
_PICTURE_COUNT = 24
_MAX_TEXT_MATRIX_SIZE, _MAX_PAGE_MATRIX_SIZE = 16, 50
_CONFUSION_COUNT = 10


class Misclassification(NamedTuple):
    source: str
    directory: str
    """The name of the sample's class directory."""
    label: str
    prediction: str
    label_probability: float
    """The probability that the model gave to `label`."""


class OperatingPoint(NamedTuple):
    target_recall: float | None
    """None for the default threshold."""
    errors: ErrorCounts
    macro_f1: float | None


@dataclass
class Evaluation:
    """The scores of a model on labeled files. An undefined metric is None."""

    classes: dict[str, ClassMetrics]
    """The precision, recall, F1 and support of each class with rejection, with `unknown` last."""
    macro_f1: float | None
    """The mean F1 of those of `classes` that occur or are predicted, including `unknown`."""
    confusion_matrix: np.ndarray
    """Counts with true labels as rows and predictions as columns, in the order of `classes`."""
    auroc: float | None
    """The probability that an unknown sample has a larger unknown score than a known one."""
    target_recall: float | None
    thresholds: dict[str, float]
    trade_off: list[OperatingPoint]
    error_curve: tuple[np.ndarray, np.ndarray]
    """The counts of misses and of false alarms over all values of one common threshold."""
    errors: list[Misclassification]
    """Every wrong prediction, the most confident first."""
    duplicates: dict[str, str | None]
    """Each source that duplicates a labeled sample, and that sample's source if it is stored."""
    macro_f1_without_duplicates: float | None
    render_error: Callable[[int], Image] = field(repr=False, compare=False)
    """Returns the picture of the sample with this index in `errors`."""
    bad: Sequence[tuple[Path, str]] = ()
    """The path and the error message of each invalid file."""
    notes: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {
            "classes": {name: metrics._asdict() for name, metrics in self.classes.items()},
            "macro_f1": self.macro_f1,
            "confusion_matrix": self.confusion_matrix.tolist(),
            "auroc": self.auroc,
            "target_recall": self.target_recall,
            "thresholds": self.thresholds,
            "trade_off": [
                {"target_recall": target_recall, **errors._asdict(), "macro_f1": macro_f1}
                for target_recall, errors, macro_f1 in self.trade_off
            ],
            "errors": [error._asdict() for error in self.errors],
            "duplicates": [
                {"source": source, "labeled_source": labeled_source}
                for source, labeled_source in self.duplicates.items()
            ],
            "macro_f1_without_duplicates": self.macro_f1_without_duplicates,
            "bad_files": [
                {"source": escape_surrogates(str(path)), "cause": cause} for path, cause in self.bad
            ],
            "notes": self.notes,
        }

    def save_page(self, path: str | Path) -> None:
        """Write a self-contained HTML page, with pictures of the worst errors, to `path`."""
        from pc_osal.reporting.error_plots import plot_error_trade_off
        from pc_osal.reporting.pages import render_template

        require_replaceable_page(Path(path))
        supports = [metrics.support for metrics in self.classes.values()]
        figure = None
        if supports[-1] and sum(supports[:-1]):
            points = {each.target_recall: each.errors[:2] for each in self.trade_off}
            figure = plot_error_trade_off(self.error_curve, points, self.target_recall)
        pictures = []
        for index, error in enumerate(self.errors[:_PICTURE_COUNT]):
            self.render_error(index).save(file := io.BytesIO(), "PNG")
            pictures.append((error, Path(error.source).name, file.getvalue()))
        page = render_template(
            "evaluation.html",
            evaluation=self,
            summary=self._format_summary(),
            notices=self._get_notices(),
            class_table=self._get_class_table(),
            trade_off_table=self._get_trade_off_table(),
            confusion_table=self._get_confusion_table(),
            has_matrix=len(self.classes) <= _MAX_PAGE_MATRIX_SIZE,
            figure=figure,
            pictures=pictures,
        )
        write_text(Path(path), escape_surrogates(page))

    def __str__(self) -> str:
        if len(self.classes) <= _MAX_TEXT_MATRIX_SIZE:
            header = ["true \\ predicted", *map(str, range(1, len(self.classes) + 1))]
            rows = zip(header[1:], self.classes, self.confusion_matrix.tolist(), strict=True)
            confusions = [header, *([f"{key} {name}", *map(str, row)] for key, name, row in rows)]
        else:
            confusions = self._get_confusion_table()
        tables = self._get_class_table(), confusions, self._get_trade_off_table()
        legend = (
            "A miss is a sample of a class that did not get it; a false alarm is an unknown sample"
            " that got a class."
        )
        closing = "\n".join([legend, *self._get_notices()])
        return "\n\n".join([self._format_summary(), *map(format_table, tables), closing])

    def _format_summary(self) -> str:
        count = format_count(int(self.confusion_matrix.sum()), "sample")
        target = f" at a target recall of {self.target_recall:g}" if self.target_recall else ""
        return (
            f"Evaluated {count}{target}: macro F1 {_format_rate(self.macro_f1)},"
            f" {format_count(len(self.errors), 'error')}."
        )

    def _get_notices(self) -> list[str]:
        notices = []
        if self.duplicates:
            pairs = [" = ".join(filter(None, pair)) for pair in self.duplicates.items()]
            without = self.macro_f1_without_duplicates
            notices.append(
                f"Found {format_count(len(pairs), 'duplicate')} of labeled samples, which the"
                " scores include"
                + ("" if without is None else f"; without them, macro F1 is {without:.1%}")
                + f":{format_list(pairs, max_count=5)}"
            )
        if self.bad:
            notices.append(f"Left out {describe_bad_files(self.bad)}")
        return [*notices, *self.notes]

    def _get_class_table(self) -> list[list[str]]:
        return [["class", "precision", "recall", "F1", "samples"]] + [
            [name, *map(_format_rate, metrics[:3]), f"{metrics.support:,}"]
            for name, metrics in self.classes.items()
        ]

    def _get_trade_off_table(self) -> list[list[str]]:
        table = [["target recall", "misses", "false alarms", "recall", "precision", "macro F1"]]
        for target_recall, errors, macro_f1 in self.trade_off:
            name = "default" if target_recall is None else f"{target_recall:g}"
            table.append(
                [
                    name + " (used)" * (target_recall == self.target_recall),
                    *(f"{count:,}" for count in errors[:2]),
                    *map(_format_rate, (*errors[2:], macro_f1)),
                ]
            )
        return table

    def _get_confusion_table(self) -> list[list[str]]:
        names, matrix = list(self.classes), self.confusion_matrix.copy()
        np.fill_diagonal(matrix, 0)
        pairs = sorted(np.argwhere(matrix).tolist(), key=lambda pair: -matrix[*pair])
        return [["true -> predicted", "samples"]] + [
            [f"{names[row]} -> {names[column]}", f"{matrix[row, column]:,}"]
            for row, column in pairs[:_CONFUSION_COUNT]
        ]


def require_replaceable_page(path: Path) -> None:
    """Raise `InputError` unless `path` is an HTML name that is unused or holds an evaluation."""
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The page path must be a file name that ends in .html; got {path}.")
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(1024)
        if head and _PAGE_MARKER.encode() not in head:
            raise InputError(
                f"{path} exists and is not an earlier evaluation page, so it was not replaced."
                " Specify another file, or delete this one first."
            )


def _format_rate(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"
