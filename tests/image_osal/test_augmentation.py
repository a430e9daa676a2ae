import math
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision import transforms

from image_osal import rand_augment as module
from image_osal.augmentation import augment_images, crop_images
from image_osal.pixels import CIFAR_MEAN, CIFAR_STD, convert_to_rgb, normalize_images, resize_images
from image_osal.presets import Augmentation
from image_osal.rand_augment import apply_rand_augment, build_operations
from pc_osal.errors import InputError
from pc_osal.models.training import use_seed


@pytest.fixture
def images():
    """Return images with distinct value ranges, to expose any use of batch statistics."""
    rng = np.random.default_rng(0)
    spans = [(0, 256), (40, 120), (100, 250), (10, 200)]
    return torch.from_numpy(np.stack([rng.integers(*s, (24, 32, 3), np.uint8) for s in spans]))


def apply_with_pillow(images, transform):
    return np.stack([transform(Image.fromarray(image)) for image in images.numpy()]).astype(int)


def test_crop_applies_per_image_offsets_and_flips(images):
    tops, lefts, flips = [0, 6, 3, 1], [6, 0, 3, 5], [0, 1, 0, 1]
    cropped = crop_images(images, 3, *map(torch.tensor, (tops, lefts, flips)))
    for image, result, top, left, flip in zip(images, cropped, tops, lefts, flips, strict=True):
        padded = np.pad(image.numpy()[:, :: 1 - 2 * flip], [(3, 3), (3, 3), (0, 0)])
        np.testing.assert_array_equal(result, padded[top : top + 24, left : left + 32])


@pytest.mark.parametrize(("flip", "outcome_count"), [(True, 18), (False, 9)])
def test_crops_and_flips_are_uniformly_distributed(images, flip, outcome_count):
    copies = images[:1, :8, :8].repeat(1800, 1, 1, 1)
    with use_seed(0):
        batch = augment_images(copies, Augmentation(padding=1, flip=flip), size=8)
    counts = batch.flatten(1).unique(dim=0, return_counts=True)[1]
    assert len(counts) == outcome_count
    assert counts.min() > 0.7 * len(batch) / outcome_count
    assert (copies == images[0, :8, :8]).all()


def apply_solarize_add(image):
    brighter = np.minimum(np.array(image, int) + 33, 255).astype(np.uint8)
    return ImageOps.solarize(Image.fromarray(brighter), 128)


# At magnitude 9 of 30.
@pytest.mark.parametrize(
    ("name", "transform", "tolerance"),
    [
        ("autocontrast", ImageOps.autocontrast, 1),
        ("equalize", ImageOps.equalize, 0),
        ("invert", ImageOps.invert, 0),
        ("posterize", lambda image: ImageOps.posterize(image, 1), 0),
        ("solarize", lambda image: ImageOps.solarize(image, 76.8), 0),
        ("solarize_add", apply_solarize_add, 0),
        ("color", lambda image: ImageEnhance.Color(image).enhance(0.64), 1),
        ("contrast", lambda image: ImageEnhance.Contrast(image).enhance(0.64), 1),
        ("brightness", lambda image: ImageEnhance.Brightness(image).enhance(0.64), 1),
        ("sharpness", lambda image: ImageEnhance.Sharpness(image).enhance(0.64), 1),
    ],
)
def test_color_operations_match_pillow(images, name, transform, tolerance):
    actual = build_operations(9, True)[name](images).numpy()
    assert abs(actual - apply_with_pillow(images, transform)).max() <= tolerance


def make_affine_transform(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix)


# At magnitude 6 of 30.
@pytest.mark.parametrize(
    ("name", "transform"),
    [
        ("shear_x", lambda sign: make_affine_transform(1, 0.06 * sign, 0, 0, 1, 0)),
        ("shear_y", lambda sign: make_affine_transform(1, 0, 0, 0.06 * sign, 1, 0)),
        ("translate_x", lambda sign: make_affine_transform(1, 0, 20 * sign, 0, 1, 0)),
        ("translate_y", lambda sign: make_affine_transform(1, 0, 0, 0, 1, 20 * sign)),
        ("rotate", lambda sign: lambda image: image.rotate(6 * sign)),
    ],
)
def test_warps_match_pillow_with_per_image_sign(images, name, transform):
    batch = images.repeat(4, 1, 1, 1)
    with use_seed(0):
        actual = build_operations(6, True)[name](batch).numpy()
    matches_positive, matches_negative = (
        (actual == apply_with_pillow(batch, transform(sign))).mean((1, 2, 3)) > 0.995
        for sign in (1, -1)
    )
    assert (matches_positive ^ matches_negative).all()
    assert 0 < matches_positive.sum() < len(batch)


def test_cutout_fills_gray_square_at_per_image_position():
    with use_seed(0):
        mask = (
            build_operations(6, True)["cutout"](torch.zeros(50, 32, 32, 3, dtype=torch.uint8))
            == 127
        )
    areas = mask[..., 0].sum((1, 2))
    assert areas.max() == areas.median() == 8 * 8
    assert len(mask.flatten(1).unique(dim=0)) > 40


def test_rand_augment_samples_one_operation_per_image_and_preserves_order(monkeypatch):
    def make_marker(mark):
        return lambda images: images + torch.tensor([0, mark, 0], dtype=torch.uint8)

    monkeypatch.setattr(
        module, "build_operations", lambda *_: {mark: make_marker(mark) for mark in (1, 4)}
    )
    batch = torch.zeros(200, 1, 1, 3, dtype=torch.uint8)
    batch[:, 0, 0, 0] = torch.arange(200)
    with use_seed(0):
        rows, marks, _ = apply_rand_augment(batch, 6, True)[:, 0, 0].T.tolist()
    assert rows == list(range(200))
    assert Counter(marks).keys() == {1, 4}
    assert math.isclose(marks.count(1), 100, abs_tol=20)


@pytest.mark.parametrize("magnitude", [0, 30])
def test_extreme_magnitudes_do_not_modify_input(images, magnitude):
    original = images.clone()
    for transform in build_operations(magnitude, True).values():
        result = transform(images)
        assert (result.shape, result.dtype) == (images.shape, torch.uint8)
    assert torch.equal(images, original)


def test_rotation_and_translation_can_be_disabled():
    omitted = build_operations(8, True).keys() - build_operations(8, False).keys()
    assert omitted == {"rotate", "translate_x", "translate_y"}
    assert len(build_operations(8, True)) == 16


def test_normalization_matches_torchvision_and_is_channels_last(images):
    reference = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize(CIFAR_MEAN, CIFAR_STD)]
    )
    actual = normalize_images(images)
    torch.testing.assert_close(actual, torch.stack([reference(image) for image in images.numpy()]))
    assert actual.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("size", [12, 49])
def test_resize_matches_pillow_bicubic(images, size):
    expected = apply_with_pillow(
        images[1:2], lambda image: image.resize((size, size), Image.BICUBIC)
    )
    assert abs(resize_images(images[1:2], size).numpy() - expected).max() <= 1


def test_convert_to_rgb_expands_grayscale_and_rejects_invalid_input(images):
    assert (convert_to_rgb(images[..., 0]) == images[..., :1]).all()
    for invalid in (images.float(), images.permute(0, 3, 1, 2)):
        with pytest.raises(InputError, match="must be uint8"):
            convert_to_rgb(invalid)
