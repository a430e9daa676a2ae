"""CUDA graph requirements of a training step, checked on a CPU by tracing its operations."""

from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from image_osal.backbones import image_backbone
from pc_osal import ActiveLearner
from pc_osal.active import workspace
from pc_osal.active.strategies.registry import STRATEGIES
from pc_osal.clouds.backbones import shape_backbone
from pc_osal.clouds.presets import Network, Preset
from pc_osal.replay import BatchLoss

SMALL_PRESET = Preset("small", Network(16, [4, 4, 8], [8]))
DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Trace(TorchDispatchMode):
    """Records each operation with its argument shapes, and those that synchronize with the host."""

    def __init__(self):
        super().__init__()
        self.calls, self.synchronizations = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        leaves = tree_leaves((args, kwargs))
        self.calls.append((function, [getattr(leaf, "shape", leaf) for leaf in leaves]))
        if function.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_):
            synchronizes = any(part is not None and part.dtype == torch.bool for part in args[1])
        else:
            is_upload = function is torch.ops.aten.lift_fresh.default and args[0].ndim > 0
            synchronizes = is_upload or DATA_DEPENDENT_TAGS.intersection(function.tags)
        if synchronizes:
            self.synchronizations.append(function)
        return function(*args, **(kwargs or {}))


def trace_step(network, step_loss, step):
    network.zero_grad()
    is_batch_loss = isinstance(step_loss, BatchLoss)
    batch = step_loss.draw_batch(step) if is_batch_loss else [step]
    with Trace() as trace:
        loss = (step_loss.compute_loss if is_batch_loss else step_loss)(*batch)
        (loss + getattr(network, "take_penalty", float)()).backward()
    return trace


def test_trace_detects_synchronization():
    values = torch.randn(3)
    for synchronize in values[0].item, values.nonzero, lambda: values[values > 0]:
        with Trace() as trace:
            synchronize()
        assert len(trace.synchronizations) == 1


@pytest.mark.parametrize(
    ("modality", "strategy"), [*(("shapes", name) for name in STRATEGIES), ("images", "eb_osal")]
)
def test_steps_never_synchronize_and_replayable_steps_repeat_their_operations(
    modality, strategy, monkeypatch
):
    steps, train = [], workspace.run_training_loop

    def train_and_trace(network, step_loss, *arguments, **options):
        train(network, step_loss, *arguments, **options)
        first, second = (trace_step(network.train(), step_loss, step) for step in (1, 2))
        steps.append((getattr(step_loss, "is_declared_replayable", False), first, second))
        network.eval()

    monkeypatch.setattr(workspace, "run_training_loop", train_and_trace)
    if modality == "shapes":
        backbone, samples = shape_backbone(SMALL_PRESET, device="cpu"), torch.rand(60, 24, 3)
    else:
        backbone = image_backbone("cpu", device="cpu")
        samples = torch.randint(256, (60, 32, 32, 3), dtype=torch.uint8)
    training = replace(backbone.training, max_steps=3, batch_size=4)
    backbone = replace(backbone, training=training, fixed=None)
    learner = ActiveLearner(samples, ["a", "b"], backbone, strategy=strategy)
    learner.teach(range(30), ["a", "b", "unknown"] * 10)
    learner.fit, learner.query(5)

    assert steps
    for is_declared, first, second in steps:
        assert first.synchronizations == second.synchronizations == []
        assert is_declared or strategy in ("eoal", "mqnet")
        assert not is_declared or first.calls == second.calls
