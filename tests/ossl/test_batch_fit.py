import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from pc_osal.models.kernel import RIDGE, compute_gaussian_kernel, encode_one_hot
from pc_osal.ossl.batch_fit import BatchFit, LabeledFit


def test_outputs_equal_refitting_without_each_sample(draw_blobs):
    (known, labels), batch = draw_blobs(8, 3, seed=1), draw_blobs(3, 6, seed=2)[0]
    known, batch, ridges = known / 5, batch / 5, torch.linspace(0.1, 3, len(batch))
    fit = BatchFit(LabeledFit(known, labels, 3), batch)

    embeddings = torch.cat([known, batch])
    kernel = compute_gaussian_kernel(embeddings, embeddings).double().numpy()
    targets = encode_one_hot(torch.cat([labels, torch.full((18,), 3)]), 4).numpy()
    weights = 1 / torch.cat([torch.full((24,), RIDGE), ridges]).numpy()

    def refit_and_predict(train_indices, index):
        model = KernelRidge(alpha=1, kernel="precomputed")
        columns = kernel[:, train_indices]
        model.fit(columns[train_indices], targets[train_indices], weights[train_indices])
        return pytest.approx(model.predict(columns[[index]])[0], abs=1e-3)

    for index, outputs in enumerate(fit.compute_held_out(ridges), 24):
        assert outputs.tolist() == refit_and_predict(sorted({*range(42)} - {index}), index)
        assert fit.labeled_outputs[index - 24].tolist() == refit_and_predict([*range(24)], index)
