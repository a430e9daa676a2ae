"""The learner whose model an experiment evaluates, as `classifier` selects it."""

from functools import partial
from typing import cast

from torch import Tensor

from pc_osal.active.learner import ActiveLearner
from pc_osal.active.strategies.base import Strategy
from pc_osal.active.strategies.eb_osal_plus import EbOsalPlus
from pc_osal.active.workspace import create_mlp_head
from pc_osal.models.backbone import Backbone
from pc_osal.models.kernel import KernelSpace
from pc_osal.storage.streaming import Inputs, Samples, map_blocks_to_tensor


def create_evaluator(
    learner: ActiveLearner, pool: Samples, test_inputs: Inputs, classifier: str
) -> tuple[ActiveLearner, Inputs]:
    """Return a learner that fits `classifier` to `pool`, and `test_inputs` in the form it takes.

    It is `learner` if that fits the same model. Otherwise it has its own networks, so it cannot
    affect the queries, and the caller must teach it too.
    """
    workspace, backbone = learner.workspace, learner.backbone
    strategy = EbOsalPlus() if classifier == "kernel" else Strategy()
    if workspace.has_fixed_features:
        if classifier != "cross_entropy":
            return learner, test_inputs
        space = KernelSpace.fit(cast(Tensor, workspace.encoded))
        pool, test_inputs = (
            map_blocks_to_tensor(space.__call__, part) for part in (workspace.encoded, test_inputs)
        )
        network = partial(create_mlp_head, pool.shape[1])
        backbone = Backbone(network, training=backbone.training, device=backbone.device)
    elif classifier == "strategy" or type(learner.strategy).fit is type(strategy).fit:
        return learner, test_inputs
    evaluator = ActiveLearner(
        pool,
        learner.classes,
        backbone,
        ids=learner.ids,
        strategy=strategy,
        seed=workspace.seed,
        progress=workspace.progress,
    )
    return evaluator, test_inputs
