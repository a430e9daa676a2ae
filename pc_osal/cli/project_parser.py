"""The project subcommands and their flags, for any modality."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace, _SubParsersAction
from collections.abc import Callable
from pathlib import Path

from pc_osal.cli import project_handlers as handlers
from pc_osal.cli.help_texts import EPILOGS
from pc_osal.labeling.projects.search_results import DEFAULT_RESULT_COUNT, SELECTORS
from pc_osal.labeling.projects.settings import DEFAULT_PRESET
from pc_osal.labeling.projects.status import DEFAULT_QUERY_SIZE
from pc_osal.modality.base import Modality


def add_project_subcommands(
    subparsers: _SubParsersAction[ArgumentParser], modality: Modality
) -> None:
    plural_noun, presets = modality.name, modality.presets
    noun = plural_noun.removesuffix("s")

    def add_subcommand(
        name: str,
        handler: Callable[[Namespace], None],
        summary: str,
        directory_metavar: str = "PROJECT",
    ) -> ArgumentParser:
        parser = subparsers.add_parser(
            name, help=summary, description=summary, epilog=EPILOGS.get(name)
        )
        parser.add_argument("directory", metavar=directory_metavar, type=Path)
        if directory_metavar == "PROJECT_RUN_OR_MODEL":
            parser.add_argument(
                "--backbone",
                metavar="FILE.py:NAME",
                help="the network of a run or model that was trained with backbone=FILE.py:NAME",
            )
        flags = modality.flags.get(name, {})
        modality_flags = [
            parser.add_argument(flag, **options).dest for flag, options in flags.items()
        ]
        parser.set_defaults(handler=handler, modality=modality, modality_flags=modality_flags)
        return parser

    parser = add_subcommand(
        "init", handlers.handle_init, f"make a project from a directory of {plural_noun}"
    )
    parser.add_argument(
        "--pool",
        nargs="+",
        action="extend",
        required=True,
        metavar="DIR",
        help="directories or files",
    )
    parser.add_argument("--classes", metavar="A,B", help="the classes you care about")
    _add_labeled_flag(parser)
    parser.add_argument(
        "--preset", choices=presets, default=DEFAULT_PRESET, help=modality.preset_help
    )
    _add_pretrained_flags(parser, modality)
    _add_embedding_flags(parser)
    parser.add_argument("--seed", type=int, default=0, help="of queries and training (%(default)s)")

    parser = add_subcommand("add", handlers.handle_add, f"add {plural_noun} to a project")
    parser.add_argument("paths", nargs="*", metavar="PATH", help="directories or files")
    _add_labeled_flag(parser)
    _add_embedding_flags(parser)

    parser = add_subcommand(
        "query", handlers.handle_query, f"select the next {plural_noun} to label"
    )
    parser.add_argument("-n", type=int, default=DEFAULT_QUERY_SIZE, help="how many (%(default)s)")

    parser = add_subcommand(
        "find", handlers.handle_find, f"search for {plural_noun}, wrong labels or duplicates"
    )
    parser.add_argument(
        "selector",
        metavar="SELECTOR",
        help="; ".join(f"{kind.usage} ({kind.summary})" for kind in SELECTORS.values()),
    )
    _add_result_count_flag(parser)
    parser.add_argument("--out", metavar="CSV", help="write the table instead of printing it")
    _add_embedding_flags(parser)

    parser = add_subcommand(
        "app", handlers.handle_app, "label, review and get the results in a browser"
    )
    _add_annotator_flag(parser)
    parser.add_argument(
        "-n", type=int, default=DEFAULT_QUERY_SIZE, help="the size of each round (%(default)s)"
    )
    parser.add_argument(
        "--port", type=int, help="the port on 127.0.0.1 (default: the last one, or any free one)"
    )

    parser = add_subcommand(
        "label",
        handlers.handle_label,
        f"label the pending {plural_noun} in {modality.labeling_interface}",
    )
    _add_annotator_flag(parser)
    _add_skipped_flag(parser)
    _add_find_flags(parser)

    parser = add_subcommand(
        "view", handlers.handle_view, f"show a round's {plural_noun}", "PROJECT_OR_RUN"
    )
    parser.add_argument("--round", type=int, help="default: the last")
    _add_find_flags(parser)
    parser.add_argument(
        "--save",
        metavar="FILE",
        help="write a contact sheet as .png, .jpg or .pdf; needs no display",
    )

    parser = add_subcommand(
        "export",
        handlers.handle_export,
        f"hand the pending {plural_noun} to annotators",
        "PROJECT_OR_RUN",
    )
    parser.add_argument(
        "--to", required=True, metavar="DIR", type=Path, help="the output directory"
    )
    parser.add_argument(
        "--format",
        choices=("folder", "label-studio", "cvat"),
        default="folder",
        help="folder (the default) has a labeling page and a spreadsheet",
    )
    parser.add_argument("--round", type=int, help="export this whole round, labeled or not")
    _add_find_flags(parser)
    _add_skipped_flag(parser)

    parser = add_subcommand(
        "import", handlers.handle_import, "take labels from a sheet, Label Studio or CVAT"
    )
    parser.add_argument("file", metavar="FILE", type=Path)
    _add_annotator_flag(parser, " for the rows that name no annotator")
    parser.add_argument(
        "--overwrite", action="store_true", help="also import labels older than the stored ones"
    )
    parser.add_argument(
        "--accept-predictions", action="store_true", help="store an output of predict as labels"
    )

    parser = add_subcommand(
        "revert", handlers.handle_revert, "undo one import, or list the imports"
    )
    parser.add_argument(
        "target", nargs="?", metavar="IMPORT", help="its number or its file (default: list them)"
    )

    parser = add_subcommand(
        "remove", handlers.handle_remove, f"remove {plural_noun} from a project, not from disk"
    )
    parser.add_argument(
        "samples", nargs="+", metavar="SAMPLE", help="ids, file names or directories"
    )

    parser = add_subcommand(
        "status", handlers.handle_status, "show counts, accuracy and the next step"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--estimate",
        action=BooleanOptionalAction,
        help="whether to update stale estimates first; by default, only with fixed features after"
        " import, label, revert, remove or configure",
    )

    parser = add_subcommand(
        "predict",
        handlers.handle_predict,
        f"give each {noun} a class or unknown",
        "PROJECT_RUN_OR_MODEL",
    )
    parser.add_argument(
        "paths",
        nargs="*",
        metavar="PATH",
        help="directories or files (default: the project's pool)",
    )
    parser.add_argument(
        "--out", default="predictions.csv", metavar="CSV", help="the table (%(default)s)"
    )
    parser.add_argument(
        "--output-directory",
        metavar="DIR",
        help="also copy each file, with its side files, to DIR/LABEL/; nothing is overwritten",
    )
    _add_prediction_flags(parser)

    parser = add_subcommand(
        "evaluate",
        handlers.handle_evaluate,
        f"score a model on labeled {plural_noun}",
        "PROJECT_RUN_OR_MODEL",
    )
    parser.add_argument(
        "test_directory",
        metavar="DIR",
        help="has a subdirectory for each class; any other subdirectory counts as unknown",
    )
    parser.add_argument("--json", action="store_true", help="print JSON; a page then needs --out")
    parser.add_argument(
        "--out",
        metavar="HTML",
        help=f"the page with the worst errors ({handlers.DEFAULT_EVALUATION_PAGE})",
    )
    _add_prediction_flags(parser)

    parser = add_subcommand(
        "save-model",
        handlers.handle_save_model,
        "write one file that predicts without the project",
        "PROJECT_RUN_OR_MODEL",
    )
    parser.add_argument("--out", required=True, metavar="FILE", help="such as model.npz")
    _add_target_recall_flag(parser)

    parser = add_subcommand("correct", handlers.handle_correct, f"set or change one {noun}'s label")
    parser.add_argument("sample", metavar="SAMPLE", help="an id or a file name")
    parser.add_argument("label", metavar="LABEL", help="a class, unknown, skipped or pending")
    _add_annotator_flag(parser)

    parser = add_subcommand("labels", handlers.handle_labels, "write a project's labels to a CSV")
    parser.add_argument("--out", required=True, metavar="CSV", help="a table that import accepts")
    parser.add_argument(
        "--history", action="store_true", help="all annotations, with time and origin"
    )

    parser = add_subcommand(
        "configure", handlers.handle_configure, "edit the classes, or change a setting"
    )
    parser.add_argument(
        "--add-classes", metavar="A,B", help=f"{plural_noun} labeled unknown become pending"
    )
    for flag, metavar in ("--rename-classes", "OLD=NEW"), ("--merge-classes", "SOURCE=TARGET"):
        parser.add_argument(flag, nargs="+", action="extend", metavar=metavar, help="labels follow")
    parser.add_argument(
        "--remove-classes", metavar="A,B", help=f"their {plural_noun} become pending"
    )
    parser.add_argument(
        "--keep-unknown",
        action="store_true",
        help=f"{plural_noun} that were unknown, or of a removed class, are unknown"
        " (default: pending)",
    )
    parser.add_argument("--preset", choices=presets, help=modality.preset_help)
    _add_pretrained_flags(parser, modality)

    parser = add_subcommand(
        f"demo-{plural_noun}",
        handlers.handle_demo,
        f"write generated {plural_noun} to try a project on",
        "DIR",
    )
    parser.add_argument(
        "--per-class",
        type=int,
        default=30,
        metavar="N",
        help="the number in the pool (%(default)s)",
    )


def _add_pretrained_flags(parser: ArgumentParser, modality: Modality) -> None:
    defaults = "; ".join(
        f"{name}: {preset.features.model}"
        for name, preset in modality.presets.items()
        if preset.features and not preset.network
    )
    parser.add_argument(
        "--feature-model",
        metavar="NAME_OR_DIR",
        help=f"the pretrained model, on Hugging Face or in a directory ({defaults})",
    )
    parser.add_argument(
        "--feature-revision",
        metavar="COMMIT",
        help="its commit on Hugging Face (default: the cached one, or else the latest)",
    )
    parser.add_argument(
        "--class-prompt",
        nargs="+",
        action="extend",
        metavar="CLASS=TEXT",
        help="for views, a description to use instead of the class name; an empty TEXT removes it",
    )


def _add_labeled_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labeled", metavar="DIR", help="examples, in a subdirectory for each class"
    )


def _add_annotator_flag(parser: ArgumentParser, detail: str = "") -> None:
    parser.add_argument(
        "--annotator", metavar="NAME", help=f"the name that the history records{detail}"
    )


def _add_find_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--find", metavar="SELECTOR", help="take the matches of this selector; see `find --help`"
    )
    _add_result_count_flag(parser)


def _add_result_count_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        type=int,
        help=f"the maximum number of matches (default: {DEFAULT_RESULT_COUNT} for similar, text and"
        " uncertain; otherwise all)",
    )


def _add_prediction_flags(parser: ArgumentParser) -> None:
    _add_target_recall_flag(parser)
    parser.add_argument(
        "--adapt", action="store_true", help="adapt to these files; the stored model stays as it is"
    )
    _add_embedding_flags(parser)


def _add_target_recall_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target-recall",
        type=float,
        metavar="R",
        help="set each class's rejection threshold to find this fraction of it, such as 0.9;"
        " higher gives more false alarms (default: a model file's own, or a balance of both)",
    )


def _add_skipped_flag(parser: ArgumentParser) -> None:
    parser.add_argument("--skipped", action="store_true", help="include the skipped ones")


def _add_embedding_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--embeddings",
        metavar="FILE",
        help="your own features: an .npz with `embeddings` and `ids` (file names), or an .npy",
    )
    parser.add_argument("--embedding-ids", metavar="TXT", help="for an .npy: a file name a line")
