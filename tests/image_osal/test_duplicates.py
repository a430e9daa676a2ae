from pathlib import Path

import numpy as np
from PIL import Image

from image_osal import Project
from image_osal.cli import main


def test_find_groups_rescaled_and_recompressed_images(tmp_path, capsys):
    generator, pool = np.random.default_rng(0), tmp_path / "pool"
    pool.mkdir()
    images = [
        Image.fromarray(pixels).resize((96, 64), Image.Resampling.BICUBIC)
        for pixels in generator.integers(0, 256, (6, 6, 6, 3), np.uint8)
    ]
    images += [Image.new("RGB", (96, 64), color) for color in ("white", "black", "red", "blue")]
    for index, image in enumerate(images):
        image.save(pool / f"{index}.png")
    images[0].resize((48, 32)).save(pool / "0-small.png")
    images[1].save(pool / "1-compressed.jpg", quality=70)
    images[2].transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(pool / "mirrored.png")
    project = Project.init(tmp_path / "project", pool, "cat", preset="cpu")

    groups = {}
    for row in project.find_samples("duplicates"):
        groups.setdefault(row.group, []).append(Path(row.source).stem)
    assert sorted(map(sorted, groups.values())) == [["0", "0-small"], ["1", "1-compressed"]]
    main(["find", str(project.path), f"similar:{pool / '3.png'}", "-n", "1"])
    assert "3.png" in capsys.readouterr().out
