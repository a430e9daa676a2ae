"""Coreset and BADGE on embeddings, against scikit-activeml."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, CoreSet
from sklearn.linear_model import LogisticRegression

from benchmark import inputs
from benchmark.options import Options
from benchmark.sections.strategies import run_first_query
from benchmark.tables import Table, format_number, format_ratio
from benchmark.timing import Workload, measure_median_seconds
from pc_osal.active.strategies.badge import select_diverse_gradients
from pc_osal.active.strategies.coreset import select_farthest_first

SIZES = [(5_000, 100, 300), (100_000, 1_000, 50)]
"""Tuples of embedding count, labeled count and query size."""


def run_benchmark(options: Options) -> None:
    headers = "embeddings", "labelled", "picks", "scikit-activeml, s", "ours, s", "whole query, s"
    table = Table("strategy", *headers)
    for size in options.select_size(SIZES, [(200, 40, 3)]):
        for name, workloads in generate_workloads(*size, options):
            baseline, *library = (
                measure_median_seconds(workload, options, 0.8) for workload in workloads
            )
            cells = (
                f"{format_number(seconds)} ({format_ratio(baseline, seconds)})"
                for seconds in library
            )
            table.print_row(f"`{name}`", *size, baseline, *cells)


def generate_workloads(
    count: int, labeled_count: int, query_size: int, options: Options
) -> Iterator[tuple[str, list[Workload]]]:
    """Yield per strategy: scikit-activeml's query, the library's selection, and a full query."""
    embeddings, clusters = inputs.generate_embeddings(count)
    known_labels = clusters[:labeled_count] % inputs.CLASS_COUNT
    labels = np.concatenate([known_labels, np.full(count - labeled_count, np.nan)])
    model = SklearnClassifier(LogisticRegression(), classes=list(range(inputs.CLASS_COUNT)))
    model.fit(embeddings[:labeled_count], known_labels)
    labeled_embeddings, pool = torch.from_numpy(embeddings).split(
        [labeled_count, count - labeled_count]
    )

    def select_with_badge() -> object:
        logits = torch.from_numpy(model.predict_proba(embeddings[labeled_count:])).float().log()
        return select_diverse_gradients(logits, pool, query_size)

    baseline = {
        "coreset": partial(CoreSet(random_state=0).query, embeddings, labels),
        "badge": partial(Badge(random_state=0).query, embeddings, labels, model, fit_clf=False),
    }
    library = {
        "coreset": partial(select_farthest_first, pool, labeled_embeddings, query_size),
        "badge": select_with_badge,
    }
    for name in library:
        full_query = partial(
            run_first_query, name, embeddings, list(map(str, known_labels)), query_size, options
        )
        yield name, [partial(baseline[name], batch_size=query_size), library[name], full_query]
