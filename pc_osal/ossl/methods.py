"""The registry of adapters, by method name."""

from pc_osal.models.classifier import Classifier
from pc_osal.ossl.adapter import Adapter
from pc_osal.ossl.closed_set import Labeled
from pc_osal.ossl.controls import BatchNormStatistics, NoAdaptation
from pc_osal.ossl.plus import OsslPlus
from pc_osal.ossl.published import Ossl
from pc_osal.settings import AdaptSettings

_ADAPTERS = {
    "ossl_plus": OsslPlus,
    "ossl": Ossl,
    "batchnorm": BatchNormStatistics,
    "none": NoAdaptation,
}


def make_adapter(
    classifier: Classifier,
    settings: AdaptSettings,
    labeled: Labeled | None = None,
    progress: bool = False,
) -> Adapter:
    return _ADAPTERS[settings.adapt](classifier, settings, labeled, progress)
