"""Open-set active learning for 3D shapes.

Public names are imported lazily, so importing the package does not import torch.
"""

import lazy_loader

from pc_osal.runtime.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
