"""The conventional image pipeline: a torchvision Dataset of PIL transforms, and plain networks."""

from itertools import pairwise

import numpy as np
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import Dataset
from torchvision import transforms
from torchvision.models import resnet

from image_osal.pixels import CIFAR_MEAN, CIFAR_STD
from image_osal.presets import Augmentation


class BaselineImageDataset(Dataset):
    """Applies per-image transforms as torchvision's CIFAR10 does."""

    def __init__(
        self, images: np.ndarray, labels: np.ndarray, augmentation: Augmentation | None
    ) -> None:
        steps = [transforms.ToTensor(), transforms.Normalize(CIFAR_MEAN, CIFAR_STD)]
        if augmentation is not None:
            crop = transforms.RandomCrop(images.shape[1], augmentation.padding)
            steps = [crop, transforms.RandomHorizontalFlip(), *steps]
            if augmentation.magnitude is not None:
                steps.insert(0, transforms.RandAugment(1, augmentation.magnitude))
        self.images, self.labels = images, labels.tolist()
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def make_baseline_resnet18(outputs: int, width: int = 64, stride: int = 1) -> nn.Module:
    """Return torchvision's ResNet-18 with the CIFAR stem and `width` first-stage channels."""
    network = resnet.resnet18()
    network.conv1, network.bn1 = resnet.conv3x3(3, width, stride), nn.BatchNorm2d(width)
    network.maxpool, network.fc = nn.Identity(), nn.Linear(8 * width, outputs)
    network.inplanes = width
    for stage in range(4):
        layer = network._make_layer(resnet.BasicBlock, width * 2**stage, 2, 2 if stage else 1)
        setattr(network, f"layer{stage + 1}", layer)
    return network


def make_baseline_classifier32(outputs: int, width: int = 64, stride: int = 1) -> nn.Module:
    """Return a network with the same parameter order as `image_osal.Classifier32`."""
    wide, layers = 2 * width, []
    widths, strides = [3, width, width, *[wide] * 7], [stride, 1, 2, 1, 1, 2, 1, 1, 2]
    for index, (channels, step) in enumerate(zip(pairwise(widths), strides, strict=True)):
        if index % 3 == 0:
            layers.append(nn.Dropout2d(0.2))
        convolution = resnet.conv3x3(*channels, step)
        layers += [convolution, nn.BatchNorm2d(channels[1]), nn.LeakyReLU(0.2, inplace=True)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(wide, outputs, bias=False)
    return nn.Sequential(*layers, *head)
