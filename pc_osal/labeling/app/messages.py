"""The request bodies of the app's HTTP interface. Their JSON keys are in camel case."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

MAX_BATCH_SIZE = 1000
MAX_NOTE_LENGTH = 2000

Text = Annotated[str, Field(max_length=200)]
SampleIds = Annotated[list[Text], Field(max_length=MAX_BATCH_SIZE)]


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


class LabelMessage(Message):
    """The fields of `LabelWrite`, and how and by whom the label was given."""

    write_id: Annotated[str, Field(pattern="^[0-9a-z-]{16,64}$")]
    sample_id: Text
    value: Text
    replaces: Text | None
    class_revision: int
    method: Literal["single", "grid", "bulk", "undo"] = "single"
    annotator: Text | None = None


class NoteMessage(Message):
    sample_id: Text
    note: Annotated[str, Field(min_length=1, max_length=MAX_NOTE_LENGTH)]
    annotator: Text | None = None


class ClientMessage(Message):
    client_id: Text = ""
    """Identifies one load of the page."""


class SyncMessage(ClientMessage):
    """One tab's writes, and the samples that it needs."""

    labels: Annotated[list[LabelMessage], Field(max_length=MAX_BATCH_SIZE)] = []
    notes: Annotated[list[NoteMessage], Field(max_length=MAX_BATCH_SIZE)] = []
    held_ids: SampleIds = []
    """The pending samples that the tab keeps. Its other leases end."""
    queue_size: Annotated[int, Field(ge=0, le=MAX_BATCH_SIZE)] = 0
    watched_ids: SampleIds = []
    includes_report: bool = False


class FindMessage(Message):
    selector: Annotated[str, Field(max_length=4096)]
    count: Annotated[int, Field(ge=1)] | None = None


class ClassesMessage(Message):
    add_classes: list[Text] | None = None
    rename_classes: dict[Text, Text] | None = None
    keep_unknown: bool = False


class DownloadMessage(Message):
    name: Literal["labels.csv", "history.csv", "predictions.csv", "model.npz"]


class SortMessage(Message):
    output_directory: Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)]
