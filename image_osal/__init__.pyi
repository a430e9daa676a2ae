# `lazy_loader` reads this file at run time: each import declares one public name.

from .backbones import image_backbone as image_backbone
from .datasets.loading import load_dataset as load_dataset
from .experiments import recognize as recognize
from .experiments import run as run
from .model import ImageModel as ImageModel
from .networks import Classifier32 as Classifier32
from .networks import ResNet18 as ResNet18
from .presets import ImagePreset as ImagePreset
from .presets import find_preset as find_preset
from .project import Project as Project
from .reading import read_image as read_image
