"""`Project.predict` returns the same predictions for arrays and for their files."""

import numpy as np
import pytest
import torch
from PIL import Image

import image_osal
import pc_osal
from image_osal.project import Images
from pc_osal.clouds.demo import demo_clouds

UTM_OFFSET = np.array([334_000.0, 30.0, 6_252_000.0])


@pytest.mark.parametrize("options", [{}, {"up_axis": "z"}, {"adapt": True}])
def test_scans_are_predicted_as_their_files(options, tmp_path):
    paths, scans, labels = [], [], {}
    for name in "chair", "table", "bottle":
        for index, cloud in enumerate(demo_clouds(name, 3, num_points=2600)):
            scan = cloud[: (150, 1024, 2600)[index], [0, 2, 1]] * [1, 1, -1] + UTM_OFFSET
            scan[index] = np.nan
            scans.append(scan)
            paths.append(tmp_path / f"scan{len(paths)}.npy")
            np.save(paths[-1], scan)
            labels[paths[-1].stem] = "unknown" if name == "bottle" else name
    project = pc_osal.Project.init(tmp_path / "project", paths, ["chair", "table"], up_axis="y")
    project.teach(labels)

    expected = project.predict(np.array(paths), **options).rows
    actual = project.predict(scans, **options).rows
    assert [row.source for row in actual] == list("012345678")
    assert [row[1:] for row in actual] == [row[1:] for row in expected]
    if "adapt" not in options:
        [row] = project.predict(torch.from_numpy(scans[2]), **options).rows
        assert row.unknown_score == pytest.approx(expected[2].unknown_score, abs=1e-3)
    with pytest.raises(pc_osal.InputError, match="not be empty"):
        project.predict(np.zeros((0, 9, 3)), **options)


def test_images_are_preprocessed_as_their_files(tmp_path):
    rng = np.random.default_rng(0)
    for shape in (20, 20, 3), (90, 50, 3), (40, 40):
        image = rng.integers(256, size=shape, dtype=np.uint8)
        Image.fromarray(image).save(tmp_path / "image.png")
        expected = image_osal.read_image(tmp_path / "image.png", 48)
        np.testing.assert_array_equal(Images(image_size=48).preprocess_arrays(image), [expected])
