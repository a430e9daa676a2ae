import pytest
import torch
from torch import nn

from pc_osal.errors import InputError
from pc_osal.models.backbone import Backbone
from pc_osal.ossl.closed_set import Labeled, train_network
from pc_osal.settings import RecognizeSettings, Training


def test_label_smoothing_is_total_probability_of_incorrect_classes():
    training = Training(learning_rate=0.1, batch_size=4, epochs=100)
    backbone = Backbone(lambda outputs: nn.Linear(4, outputs), training=training, device="cpu")
    labeled = Labeled(torch.eye(4), torch.arange(4), torch.zeros(4, dtype=torch.bool))
    network = train_network(backbone, labeled, 4, RecognizeSettings(label_smoothing=0.6))
    expected = 0.2 + 0.2 * torch.eye(4)
    torch.testing.assert_close(network(labeled.inputs).softmax(1), expected, atol=0.01, rtol=0)
    with pytest.raises(InputError, match=r"below 0\.75"):
        train_network(backbone, labeled, 4, RecognizeSettings(label_smoothing=0.9))
