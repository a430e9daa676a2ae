"""The wall-clock latency of one label and of the next sample, in a small and a large project.

The app runs as a command and learns in the background meanwhile. The projects are synthetic: small
clouds with random embeddings, inserted directly into the store.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np

from benchmark.commands import NO_BROWSER
from benchmark.options import Options
from benchmark.tables import Table
from pc_osal import Project
from pc_osal.labeling.names import generate_sample_ids
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.records import Annotation, Block

_CLASSES = ["chair", "table", "lamp"]
_BLOCK_SIZE, _POINT_COUNT, _EMBEDDING_WIDTH = 4096, 128, 32


def run_benchmark(options: Options) -> None:
    table = Table("operation", "samples", "labels", "median, ms", "95th percentile, ms")
    repeat_count = options.select_size(100, 3)
    for sample_count, label_count in options.select_size(
        [(1000, 300), (100_000, 30_000)], [(50, 9)]
    ):
        path = Path(f"project{sample_count}")
        create_project(path, sample_count, label_count, pending_count=2 * repeat_count)
        for name, seconds in _measure_latencies(path, repeat_count).items():
            milliseconds = np.percentile(1000 * np.array(seconds), [50, 95]).tolist()
            table.print_row(name, sample_count, label_count, *milliseconds)


def create_project(path: Path, sample_count: int, label_count: int, pending_count: int) -> None:
    generator, store = np.random.default_rng(0), Store(path)
    np.save("first.npy", generator.normal(size=(_POINT_COUNT, 3)))
    np.savez("first.npz", embeddings=np.ones((1, _EMBEDDING_WIDTH)), ids=["first.npy"])
    Project.init(path, "first.npy", _CLASSES, embeddings="first.npz", up_axis="z")
    names = [*_CLASSES, "unknown"]
    labels = generator.integers(len(names), size=sample_count)
    blocks = []
    for start in range(0, sample_count, _BLOCK_SIZE):
        centers = 3 * np.eye(_EMBEDDING_WIDTH)[labels[start : start + _BLOCK_SIZE]]
        blocks.append(block := Block(f"{start:016x}", len(centers), {}))
        clouds = generator.uniform(-0.5, 0.5, (block.size, _POINT_COUNT, 3)).astype(np.float32)
        BlockFiles(path).write_block(block, clouds, generator.normal(centers).astype(np.float32))
    with store.begin_write() as tables:
        ids = generate_sample_ids(sample_count - 1, tables.get_sample_ids())
        tables.set_blocks(blocks)
        tables.add_samples(
            (position, id_, f"{position:064x}", f"/data/collection/shapes/{position:08}.ply")
            for position, id_ in enumerate(ids, 1)
        )
        tables.add_round(
            [(position, None, None) for position in range(label_count + pending_count)]
        )
        tables.add_annotations(
            {p: Annotation(names[labels[p]]) for p in range(label_count)}, "teach"
        )


def _measure_latencies(path: Path, repeat_count: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {}

    def measure_call(name: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        result = call()
        seconds.setdefault(name, []).append(time.perf_counter() - start)
        return result

    project = Project(path)
    for item in project.pending().items[:repeat_count]:
        measure_call("`Project.teach`", partial(project.teach, {item.sample_id: "chair"}))
    with _run_server(path) as send_request:
        request: dict[str, Any] = {"clientId": "benchmark", "queueSize": 6}
        sample_ids = json.loads(send_request("sync", request))["assignedIds"]
        for _ in range(repeat_count):
            sample_id, *held_ids = sample_ids
            measure_call("`app`: load a shape", partial(send_request, f"media/viewer/{sample_id}"))
            label = {"sampleId": sample_id, "value": "chair", "writeId": uuid4().hex}
            label |= {"replaces": None, "classRevision": len(_CLASSES)}
            store_label = partial(
                send_request, "sync", request | {"labels": [label], "heldIds": held_ids}
            )
            response = measure_call("`app`: store a label and lease a sample", store_label)
            sample_ids = json.loads(response)["assignedIds"]
            time.sleep(0.1)  # Lets the learner run, as it does between an annotator's labels.
    return seconds


@contextmanager
def _run_server(path: Path) -> Iterator[Callable[..., bytes]]:
    """Yield a function that sends a request to `pc-osal app` and returns the response's body."""
    command = [sys.executable, "-m", "pc_osal", "app", path]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | NO_BROWSER
    ) as process:
        try:
            host, root = re.search(r"http://([^/]+)(\S+)", process.stdout.readline()).groups()
            with closing(HTTPConnection(host)) as connection:

                def send_request(name: str, body: object = None) -> bytes:
                    connection.request(
                        "POST" if body else "GET", root + name, body and json.dumps(body).encode()
                    )
                    response = connection.getresponse()
                    if response.status != 200:
                        raise RuntimeError(f"{name}: status {response.status}, {response.read()!r}")
                    return response.read()

                yield send_request
        finally:
            process.terminate()
