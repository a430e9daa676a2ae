"""Handlers of the project subcommands, which call `args.modality.project_type`.

`args.modality_flags` lists the modality-specific flags, which are passed as keyword arguments.
"""

import json
import logging
from argparse import Namespace
from collections import Counter
from typing import Any

from pc_osal.errors import DISK_FULL_MESSAGE, InputError, format_error
from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.class_prompts import parse_class_prompts
from pc_osal.labeling.projects.result_directory import ResultDirectory
from pc_osal.runtime.messages import format_count, format_list
from pc_osal.runtime.shell import quote_argument

DEFAULT_EVALUATION_PAGE = "evaluation.html"

_log = logging.getLogger(__name__)


def _open_project(args: Namespace) -> BaseProject:
    return args.modality.project_type(args.directory, progress=True)


def _open_project_or_run(args: Namespace) -> ResultDirectory:
    return args.modality.project_type.open_folder(
        args.directory, True, getattr(args, "backbone", None)
    )


def _get_modality_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in args.modality_flags}


def _get_project_settings(args: Namespace) -> dict[str, Any]:
    return {
        "feature_model": args.feature_model,
        "feature_revision": args.feature_revision,
        "class_prompts": parse_class_prompts(args.class_prompt),
        **_get_modality_options(args),
        "preset": args.preset,
    }


def _load_embeddings(args: Namespace) -> Embeddings | None:
    if args.embeddings is None and args.embedding_ids is not None:
        raise InputError(
            f"--embedding-ids {args.embedding_ids} requires --embeddings, which is missing."
        )
    return args.embeddings and Embeddings.load(args.embeddings, args.embedding_ids)


def _report_and_refresh(
    project: BaseProject, summary: object, refresh: bool = True, defer: bool = True
) -> None:
    """Print `summary`, then call `project.refresh(defer)` if `refresh`; it is safe to interrupt."""
    print(summary, flush=True)
    try:
        if refresh:
            project.refresh(defer)
        project_status = project.status(update=False)
    except (InputError, OSError, MemoryError) as error:
        # Exit with status 0, so that the user does not repeat a change that is already committed.
        cause = format_error(error).removesuffix(DISK_FULL_MESSAGE)
        _log.warning("The change is saved, but the model could not be updated: %s", cause)
        return
    print(*project_status.get_warnings(), f"Next: {project_status.next_command}", sep="\n")


def handle_init(args: Namespace) -> None:
    project = args.modality.project_type.init(
        args.directory,
        args.pool,
        args.classes,
        labeled=args.labeled,
        embeddings=_load_embeddings(args),
        seed=args.seed,
        progress=True,
        **_get_project_settings(args),
    )
    _report_and_refresh(project, project.init_report, defer=False)


def handle_add(args: Namespace) -> None:
    project = _open_project(args)
    report = project.add(
        args.paths,
        labeled=args.labeled,
        embeddings=_load_embeddings(args),
        **_get_modality_options(args),
    )
    _report_and_refresh(project, report, defer=False)


def handle_query(args: Namespace) -> None:
    project = _open_project(args)
    items = project.query(args.n).items
    lines = [f"Round {items[0].round}: {format_count(len(items), 'sample')} to label."]
    if len(items) < args.n:
        lines.append("They are the last of the pool.")
    if prediction_counts := Counter(item.prediction for item in items if item.prediction):
        class_summary = ", ".join(
            f"{count} {name}" for name, count in prediction_counts.most_common()
        )
        lines.append(f"Closest classes: {class_summary}.")
    else:
        lines.append("No class has a label yet, so they were picked to cover the pool.")
    if previous_count := project.status(update=False).pending - len(items):
        lines.append(f"Still pending from before: {previous_count:,}.")
    _report_and_refresh(project, "\n".join(lines), refresh=False)


def handle_find(args: Namespace) -> None:
    found = _open_project(args).find_samples(
        args.selector,
        args.n,
        args.out,
        embeddings=_load_embeddings(args),
        **_get_modality_options(args),
    )
    print(found if args.out is None else f"{found.format_summary()}\nWrote {args.out}.")


def handle_app(args: Namespace) -> None:
    from pc_osal.labeling.app.server import run_app

    project = _open_project(args)
    run_app(project, args.annotator, port=args.port, round_size=args.n)
    print(f"The app has stopped. Still pending: {project.status(update=False).pending:,}.")


def handle_label(args: Namespace) -> None:
    project = _open_project(args)
    project.label(args.skipped, annotator=args.annotator, find=args.find, n=args.n)
    _report_and_refresh(
        project, f"The answers are saved. Still pending: {project.status(update=False).pending:,}."
    )


def handle_view(args: Namespace) -> None:
    if output_path := _open_project_or_run(args).view(
        args.round, args.save, find=args.find, n=args.n, **_get_modality_options(args)
    ):
        print(f"Wrote {output_path}.")


def handle_export(args: Namespace) -> None:
    is_search = args.find is not None or args.n is not None
    directory = _open_project(args) if is_search else _open_project_or_run(args)
    if isinstance(directory, BaseProject):
        batch = directory.export(
            args.to, args.format, args.round, args.skipped, find=args.find, n=args.n
        )
    else:
        batch = directory.export(args.to, args.format, args.round)
    print(
        f"Exported {format_count(len(batch.items), 'sample')}."
        f" {args.to / 'README.txt'} has the steps."
    )
    print(f"Only {args.to / 'manifest.csv'} shows the files' names: keep it from the annotators.")
    if is_search:  # `status` suggests an import only while samples are pending.
        print(f"Next: {args.modality.command} import {quote_argument(args.directory)} LABELS_FILE")
    elif isinstance(directory, BaseProject):
        print(f"Next: {directory.status(update=False).next_command}")


def handle_import(args: Namespace) -> None:
    project = _open_project(args)
    report = project.import_labels(
        args.file, args.overwrite, args.accept_predictions, args.annotator
    )
    _report_and_refresh(project, report, refresh=report.changed > 0)


def handle_revert(args: Namespace) -> None:
    project = _open_project(args)
    if args.target is not None:
        _report_and_refresh(project, project.revert_import(args.target))
        return
    imports = project.list_imports()
    for number, origin, time, label_count, is_reverted in imports:
        suffix = "  (reverted)" if is_reverted else ""
        print(f"{number:>3}  {time}  {format_count(label_count, 'answer'):>14}  {origin}{suffix}")
    print("Give a number to revert that import." if imports else "There is no import yet.")


def handle_remove(args: Namespace) -> None:
    project = _open_project(args)
    records = project.remove_samples(args.samples)
    lines = [f"{r.sample_id}  {r.source}  ({r.label or r.state})" for r in records]
    heading = f"Removed {format_count(len(records), 'sample')}; `add PROJECT FILE` restores one:"
    _report_and_refresh(project, heading + format_list(lines))


def handle_status(args: Namespace) -> None:
    project = _open_project(args)
    project_status = (
        project.update_estimates() if args.estimate else project.status(args.estimate is None)
    )
    print(json.dumps(project_status.as_json(), indent=2) if args.json else project_status)


def handle_predict(args: Namespace) -> None:
    predictions = _open_project_or_run(args).predict(
        args.paths,
        args.out,
        embeddings=_load_embeddings(args),
        adapt=args.adapt,
        target_recall=args.target_recall,
        output_directory=args.output_directory,
        **_get_modality_options(args),
    )
    print(f"{predictions}\nWrote {args.out}.")


def handle_evaluate(args: Namespace) -> None:
    page_path = args.out or (None if args.json else DEFAULT_EVALUATION_PAGE)
    evaluation = _open_project_or_run(args).evaluate_model(
        args.test_directory,
        page_path,
        embeddings=_load_embeddings(args),
        adapt=args.adapt,
        target_recall=args.target_recall,
        **_get_modality_options(args),
    )
    if args.json:
        print(json.dumps(evaluation.as_json(), indent=2))
    else:
        print(f"{evaluation}\nWrote {page_path}, with pictures of the worst errors.")


def handle_save_model(args: Namespace) -> None:
    directory = _open_project_or_run(args)
    model = directory.save_model(args.out, args.target_recall)
    target = (
        f"a target recall of {model.target_recall}"
        if model.target_recall
        else "the default threshold"
    )
    print(
        f"Wrote {args.out}: the classes {', '.join(map(str, model.classes))}, with {target}.",
        *model.recall_warnings,
        *(
            directory.status(update=False).get_warnings()
            if isinstance(directory, BaseProject)
            else ()
        ),
        f"Next: {args.modality.command} predict {quote_argument(args.out)} PATH",
        sep="\n",
    )


def handle_correct(args: Namespace) -> None:
    _open_project(args).teach({args.sample: args.label}, "correct", args.annotator)
    print(f"{args.sample} is now {args.label}.")


def handle_labels(args: Namespace) -> None:
    count = _open_project(args).save_labels(args.out, args.history)
    print(f"Wrote {format_count(count, 'row')} to {args.out}.")


def handle_configure(args: Namespace) -> None:
    settings = _get_project_settings(args)
    class_edits = {
        "add_classes": args.add_classes,
        "rename_classes": _parse_class_pairs(args.rename_classes),
        "merge_classes": _parse_class_pairs(args.merge_classes),
        "remove_classes": args.remove_classes,
    }
    changes: dict[str, Any] = class_edits | settings
    if not args.keep_unknown and all(value is None for value in changes.values()):
        flags = [f"--{name.replace('_', '-')}" for name in changes]
        flags[flags.index("--class-prompts")] = "--class-prompt"
        raise InputError(
            f"No setting was given; expected at least one of {', '.join(flags[:-1])} or"
            f" {flags[-1]}."
        )
    project = _open_project(args)
    messages = project.configure(keep_unknown=args.keep_unknown, **changes)
    has_same_features = all(value is None for value in settings.values())
    _report_and_refresh(project, "\n".join([*messages, "Saved."]), defer=has_same_features)


def _parse_class_pairs(arguments: list[str] | None) -> dict[str, str] | None:
    if arguments is None:
        return None
    pairs: dict[str, str] = {}
    for argument in arguments:
        for pair in argument.split(",") if argument.count("=") > 1 else [argument]:
            old_name, separator, new_name = pair.rpartition("=")
            if not separator or old_name in pairs:
                raise InputError(f"Expected OLD=NEW, with each OLD once, but got {pair!r}.")
            pairs[old_name] = new_name
    return pairs


def handle_demo(args: Namespace) -> None:
    classes = args.modality.write_demo_files(args.directory, args.per_class)
    print(
        f"Wrote {args.directory / 'pool'} and {args.directory / 'new'}, with: {', '.join(classes)}."
    )
    command, pool = args.modality.command, quote_argument(args.directory / "pool")
    print(f"Next: {command} init my-project --pool {pool} --classes {args.modality.demo_classes}")
