"""Open-set active learning for images: data, augmentation and networks for `pc_osal`'s core."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
