from pathlib import Path

import numpy as np

from pc_osal import Project
from pc_osal.labeling.embeddings import Embeddings


def test_one_label_of_new_class_preserves_f1_of_existing_classes(tmp_path):
    generator, class_ids = np.random.default_rng(0), np.arange(400) % 10
    features = 5 * np.eye(16)[class_ids] + generator.normal(size=(400, 16))
    np.save(tmp_path / "pool.npy", generator.normal(size=(400, 16, 3)))
    sources = [f"pool.npy#{index}" for index in range(400)]
    embeddings = Embeddings(features, sources)
    project = Project.init(tmp_path / "p", tmp_path / "pool.npy", "c0,c1", embeddings=embeddings)
    labels = np.array(["c0", "c1", *["unknown"] * 8])[class_ids]
    project.teach(dict(zip(sources[:100], labels, strict=False)))
    project.configure(add_classes=["c2"])
    project.teach({sources[102]: "c2"})

    by_source = {Path(row.source).name: row.label for row in project.predict().rows}
    predicted = np.array([by_source[source] for source in sources])
    for class_id in range(3):
        is_predicted, is_member = predicted == f"c{class_id}", class_ids == class_id
        f1 = 2 * (is_predicted & is_member).sum() / (is_predicted.sum() + is_member.sum())
        assert f1 > (0.9 if class_id < 2 else 0.5)
