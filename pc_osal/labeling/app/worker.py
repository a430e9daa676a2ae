"""The tasks that need the model. They run in one worker process, which keeps it in memory."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pc_osal.errors import InputError
from pc_osal.labeling.names import PENDING
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.projects.status import Status, summarize_rounds
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.records import Query

if TYPE_CHECKING:
    from pc_osal.labeling.projects.search import SampleSearch

_MAX_SUGGESTION_COUNT = 2000


@dataclass(frozen=True)
class Proposal:
    """Rounds that are not stored yet, and suggestions for their samples and the pending ones."""

    rounds: list[list[Query]]
    """The second is used if the first is labeled before the model has been refitted."""
    suggestions: dict[int, str]
    class_revision: int


class Worker:
    def __init__(self, project_type: type[BaseProject], path: Path) -> None:
        self._project = project_type(path)
        self._project._pin_revision(record=True)
        self._store, self._files = Store(path, reads_in_memory=True), BlockFiles(path)
        self._session: LearningSession | None = None

    def propose_round(self, size: int) -> Proposal:
        session, snapshot, class_revision = self._get_current_session()
        first = session.select_queries(size)
        second = session.select_queries(size, exclude=[query.position for query in first])
        learner, positions = session.learner, [query.position for query in first + second]
        pending = [record.position for record in snapshot.records if record.state == PENDING]
        suggestions = {}
        if positions := positions + pending[:_MAX_SUGGESTION_COUNT]:
            with suppress(InputError):  # No class has a label yet.
                labels = learner.predict(learner.workspace.encoded[positions]).labels
                suggestions = dict(zip(positions, labels, strict=True))
        return Proposal([first, second], suggestions, class_revision)

    def estimate_classes(self) -> tuple[dict[str, Any], dict[str, Any] | None]:
        """Return the progress report, and the `estimate` setting if it had to be computed."""
        session, snapshot, _ = self._get_current_session()
        with self._store.begin_read() as tables:
            status, estimate = Status.from_snapshot(self._project.path, tables, snapshot), None
        # Cross-validating a network takes minutes.
        if not status.estimate_is_current and snapshot.settings.has_fixed_features:
            estimate = session.compute_estimate()
        return {
            "estimates": estimate["classes"] if estimate else status.estimates,
            "message": estimate["message"] if estimate else status.estimates_message,
            "isNextRoundUseful": (estimate or asdict(status))["is_next_round_useful"],
            "rounds": [*map(asdict, summarize_rounds(snapshot))],
        }, estimate

    def find_samples(self, selector: str, count: int | None) -> list[dict[str, Any]]:
        self._get_current_session()
        return [
            {
                "id": row.sample_id,
                "score": row.score,
                "group": row.group,
                "suggestion": row.prediction,
            }
            for row in self._search.find_samples(selector, count)
        ]

    def create_download(self, name: str) -> bytes:
        """Return the content of `predictions.csv` or `model.npz`."""
        with TemporaryDirectory() as directory:
            path = Path(directory, name)
            self._get_current_session()[0].load_or_fit_model()  # Fills the cache for the project.
            if name == "model.npz":
                self._project.save_model(path)
            else:
                self._project.predict(out=path)
            return path.read_bytes()

    def sort_files(self, output_directory: Path) -> str:
        """Copy each source file to `output_directory/<label>/`, and return a summary."""
        self._get_current_session()[0].load_or_fit_model()
        return str(self._project.predict(output_directory=output_directory))

    @cached_property
    def _search(self) -> SampleSearch:
        from pc_osal.labeling.projects.search import SampleSearch

        assert self._session is not None
        return SampleSearch(self._session, self._store)

    def _get_current_session(self) -> tuple[LearningSession, Snapshot, int]:
        """Return a session for the stored labels, the snapshot and the class revision."""
        with self._store.begin_read() as tables:
            snapshot = Snapshot.from_tables(tables, self._project.settings_type)
            class_revision = tables.get_class_revision()
        previous = self._session
        if previous and previous.snapshot.settings == snapshot.settings:
            # The earlier settings object holds the loaded backbone.
            snapshot = replace(snapshot, settings=previous.snapshot.settings)
        if previous is None or previous.snapshot.compute_fit_key() != snapshot.compute_fit_key():
            previous = self._session = LearningSession(snapshot, self._files, progress=False)
        if previous.snapshot is snapshot or previous.snapshot != snapshot:
            previous.snapshot = snapshot
            vars(self).pop("_search", None)
        return previous, snapshot, class_revision


_get_worker = cache(Worker)


def call_worker(project_type: type[BaseProject], path: Path, method: str, *arguments: Any) -> Any:
    """Call `method` of this process's `Worker` for the project in `path`."""
    return getattr(_get_worker(project_type, path), method)(*arguments)
