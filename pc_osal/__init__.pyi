# `lazy_loader` reads this file at run time: each import declares one public name.

from .active.estimates import estimate_classes as estimate_classes
from .active.learner import ActiveLearner as ActiveLearner
from .active.strategies.base import Strategy as Strategy
from .clouds.backbones import shape_backbone as shape_backbone
from .clouds.datasets.loading import load_dataset as load_dataset
from .clouds.experiments import recognize as recognize
from .clouds.experiments import run as run
from .clouds.model import ShapeModel as ShapeModel
from .clouds.presets import Preset as Preset
from .clouds.presets import find_preset as find_preset
from .clouds.reading import read_cloud as read_cloud
from .data import Dataset as Dataset
from .data import Split as Split
from .errors import InputError as InputError
from .labeling.project import Project as Project
from .models.backbone import Backbone as Backbone
from .models.pointnet.network import PointNet as PointNet
from .ossl.modules import adapt as adapt
from .reporting.comparison import report as report
from .reporting.report import write_report as write_report
from .settings import Training as Training

__version__: str
