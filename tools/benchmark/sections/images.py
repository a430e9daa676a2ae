"""The image pipeline, against a torchvision Dataset, a DataLoader and plain networks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from benchmark.baselines.images import (
    BaselineImageDataset,
    make_baseline_classifier32,
    make_baseline_resnet18,
)
from benchmark.options import Options
from benchmark.tables import Table, format_ratio
from benchmark.timing import measure_median_seconds
from image_osal import ImagePreset, find_preset, image_backbone
from pc_osal.models.training import iterate_batches, make_optimizer, map_batches

_CLASS_COUNT = 10
_INPUT_IMAGES = 1280
_SMOKE_IMAGES = 2


class BaselinePipeline:
    def __init__(self, preset: ImagePreset, options: Options) -> None:
        self.preset, self.device, self.workers = preset, options.device, options.workers

    def make_network(self) -> nn.Module:
        settings = self.preset.network
        factories = {"resnet18": make_baseline_resnet18, "classifier32": make_baseline_classifier32}
        return factories[settings.architecture](_CLASS_COUNT, settings.width, settings.stride).to(
            self.device
        )

    def iterate_batches(
        self, images: np.ndarray, labels: np.ndarray, is_training: bool = True
    ) -> Iterator:
        dataset = BaselineImageDataset(
            images, labels, self.preset.augmentation if is_training else None
        )
        size = self.preset.training.batch_size
        for inputs, targets in DataLoader(dataset, size, is_training, num_workers=self.workers):
            yield inputs.to(self.device), targets.to(self.device)

    @torch.no_grad()
    def score_images(self, network: nn.Module, images: np.ndarray, labels: np.ndarray) -> None:
        for inputs, _ in self.iterate_batches(images, labels, is_training=False):
            network(inputs)


class LibraryPipeline:
    def __init__(self, preset: ImagePreset, options: Options) -> None:
        self.preset, self.backbone = preset, image_backbone(preset, options.device)

    def make_network(self) -> nn.Module:
        return self.backbone.network(_CLASS_COUNT).to(self.backbone.device)

    def iterate_batches(self, images: np.ndarray, labels: np.ndarray) -> Iterator:
        inputs = self.backbone.encode(images)
        size = min(self.preset.training.batch_size, len(inputs))
        targets = torch.from_numpy(labels).to(inputs.device)
        stream = iterate_batches(torch.arange(len(inputs), device=inputs.device), size)
        for _, indices in zip(range(len(inputs) // size), stream, strict=False):
            yield self.backbone.augment(inputs[indices]), targets[indices]

    def score_images(self, network: nn.Module, images: np.ndarray, labels: np.ndarray) -> None:
        def forward(batch: Tensor) -> list[Tensor]:
            return [network(self.backbone.prepare(batch))]

        map_batches(forward, self.backbone.encode(images))


Pipeline = BaselinePipeline | LibraryPipeline
Pass = Callable[[np.ndarray, np.ndarray], object]
"""One pass over images and their labels."""


def make_training_input_pass(pipeline: Pipeline) -> Pass:
    return lambda *data: sum(1 for _ in pipeline.iterate_batches(*data))


def make_scoring_input_pass(pipeline: Pipeline) -> Pass:
    return partial(pipeline.score_images, lambda inputs: inputs[:, 0, 0, 0].clone())


def make_epoch_pass(pipeline: Pipeline) -> Pass:
    network = pipeline.make_network().train()
    optimizer = make_optimizer(network.parameters(), pipeline.preset.training)

    def run_pass(images: np.ndarray, labels: np.ndarray) -> None:
        for inputs, targets in pipeline.iterate_batches(images, labels):
            optimizer.zero_grad()
            functional.cross_entropy(network(inputs), targets).backward()
            optimizer.step()

    return run_pass


def make_pool_pass(pipeline: Pipeline) -> Pass:
    return partial(pipeline.score_images, pipeline.make_network().eval())


def run_benchmark(options: Options) -> None:
    paper, open_set = find_preset("paper"), find_preset("paper", "cifar10", "recognize")
    cases = [
        ("input: crop and flip", make_training_input_pass, paper, _INPUT_IMAGES),
        ("input: with RandAugment", make_training_input_pass, open_set, _INPUT_IMAGES),
        ("input: pool pass", make_scoring_input_pass, paper, _INPUT_IMAGES),
    ]
    for name, preset, train_count, score_count in (
        ("`ResNet18` of `cpu`", find_preset("cpu"), 640, 2040),
        ("`ResNet18` of `paper`", paper, 128, 170),
        ("`Classifier32`", open_set, 128, 170),
    ):
        cases.append((f"{name}: epoch", make_epoch_pass, preset, train_count))
        cases.append((f"{name}: pool pass", make_pool_pass, preset, score_count))

    table = Table("microseconds an image", "usual", "ours", "ratio")
    for title, make_pass, preset, count in cases:
        count = options.select_size(count * options.scale, _SMOKE_IMAGES)
        baseline, library = (
            _measure_microseconds_per_image(
                make_pass(pipeline_class(preset, options)), count, options
            )
            for pipeline_class in (BaselinePipeline, LibraryPipeline)
        )
        table.print_row(title, baseline, library, format_ratio(baseline, library))


def _measure_microseconds_per_image(run_pass: Pass, count: int, options: Options) -> float:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (count, 32, 32, 3), np.uint8)
    labels = rng.integers(0, _CLASS_COUNT, count)
    run_pass(images[:_SMOKE_IMAGES], labels[:_SMOKE_IMAGES])  # Warm up: a slow pass is timed once.
    return 1e6 * measure_median_seconds(partial(run_pass, images, labels), options) / count
