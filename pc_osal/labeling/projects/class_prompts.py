"""The descriptions that replace the names of a project's classes for an image-text model."""

from collections.abc import Mapping, Sequence

from pc_osal.errors import InputError, format_suggestion
from pc_osal.labeling.names import Vocabulary
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.modality.base import DEFAULT_MODALITY_NAME

_MAX_PROMPT_LENGTH = 1000


def parse_class_prompts(arguments: Sequence[str] | None) -> dict[str, str] | None:
    """Return the text by class name for the `CLASS=TEXT` arguments of `--class-prompt`."""
    if arguments is None:
        return None
    prompts: dict[str, str] = {}
    for argument in arguments:
        name, separator, text = argument.partition("=")
        if not separator or name in prompts:
            raise InputError(
                f"--class-prompt expects CLASS=TEXT, with each CLASS once; got {argument!r}."
            )
        prompts[name] = text
    return prompts


def merge_class_prompts(
    stored: Mapping[str, str] | None, changes: Mapping[str, str] | None, classes: Sequence[str]
) -> dict[str, str] | None:
    """Return `stored` with `changes`, in which an empty text removes a prompt; None if empty."""
    if not isinstance(changes, Mapping | None):
        raise InputError(f"class_prompts must map class names to texts; got {changes!r}.")
    vocabulary, prompts = Vocabulary(classes), dict(stored or {})
    for key, text in (changes or {}).items():
        if (name := vocabulary.find_label(str(key))) is None or name not in classes:
            raise InputError(
                f"class_prompts (--class-prompt) names {key!r}, which is not one of the classes"
                f" {list(classes)}.{format_suggestion(str(key), classes)}"
            )
        if not isinstance(text, str) or len(text) > _MAX_PROMPT_LENGTH:
            raise InputError(
                f"The prompt of class {name!r} must be a text of at most {_MAX_PROMPT_LENGTH:,}"
                f" characters; got {text!r:.60}."
            )
        prompts[name] = " ".join(text.split()).encode(errors="replace").decode()
    return {name: prompts[name] for name in classes if prompts.get(name)} or None


def update_class_prompts(tables: Transaction, changes: Mapping[str, str] | None) -> None:
    """Apply `merge_class_prompts` to the stored settings. Prompts of former classes are dropped."""
    modality_name = _get_modality_name(tables)
    settings = tables.get_setting(modality_name)
    prompts = merge_class_prompts(settings.get("class_prompts"), changes, tables.get_classes())
    tables.set_setting(modality_name, {**settings, "class_prompts": prompts})


def get_class_prompt(tables: Transaction, name: str) -> str:
    """Return the stored prompt of the class `name`; empty if it has none."""
    settings = tables.get_setting(_get_modality_name(tables))
    return (settings.get("class_prompts") or {}).get(name, "")


def _get_modality_name(tables: Transaction) -> str:
    return tables.get_setting("medium") or DEFAULT_MODALITY_NAME
