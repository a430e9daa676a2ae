"""Each strategy's first query on embeddings, with all the fitting that it needs."""

from functools import partial

import numpy as np

from benchmark import inputs
from benchmark.options import Options
from benchmark.tables import Table
from benchmark.timing import measure_median_seconds
from pc_osal import ActiveLearner, Backbone, find_preset
from pc_osal.active.strategies.registry import STRATEGIES
from pc_osal.data import UNKNOWN

SIZES = [(5_000, 200), (100_000, 1_000)]
"""Pairs of embedding count and labeled count."""
QUERY_SIZE = 50

_SMALL_POOL_SIZE = 100


def run_benchmark(options: Options) -> None:
    sizes = options.select_size(SIZES, [(_SMALL_POOL_SIZE, 40)])
    table = Table("strategy", *(f"{count:,} with {known:,} labels, s" for count, known in sizes))
    pools = [(*inputs.generate_embeddings(count), labeled) for count, labeled in sizes]
    embeddings, clusters = inputs.generate_embeddings(_SMALL_POOL_SIZE)
    run_first_query(
        "eb_osal", embeddings, _make_open_set_labels(clusters[:-QUERY_SIZE]), QUERY_SIZE, options
    )  # triggers the lazy imports
    for strategy in STRATEGIES:
        workloads = (
            partial(
                run_first_query,
                strategy,
                embeddings,
                _make_open_set_labels(clusters[:labeled]),
                QUERY_SIZE,
                options,
            )
            for embeddings, clusters, labeled in pools
        )
        table.print_row(
            f"`{strategy}`",
            *(measure_median_seconds(workload, options, 0.1) for workload in workloads),
        )


def run_first_query(
    strategy: str, embeddings: np.ndarray, labels: list[str], query_size: int, options: Options
) -> None:
    """Query a new learner; `labels` belong to the first rows of `embeddings`."""
    backbone = Backbone(training=find_preset("instant").training, device=options.device)
    if options.smoke:
        backbone.training.max_steps = 1
    learner = ActiveLearner(embeddings, sorted({*labels} - {UNKNOWN}), backbone, strategy=strategy)
    learner.teach(range(len(labels)), labels)
    learner.query(query_size)


def _make_open_set_labels(clusters: np.ndarray) -> list[str]:
    return [str(cluster) if cluster < inputs.CLASS_COUNT else UNKNOWN for cluster in clusters]
