"""Building, saving and loading models."""

from surgzoo.checkpoint.architecture_card import CARDS_DIRECTORY, list_weights
from surgzoo.model.blocks import create_block
from surgzoo.model.conversion import Converted, import_checkpoint, rename
from surgzoo.model.factory import create
from surgzoo.model.loading import load
from surgzoo.model.losses import create_loss
from surgzoo.model.names import list_models
from surgzoo.model.pretrained_encoder import PretrainedEncoder
from surgzoo.model.publishing import package_weights, push
from surgzoo.model.segmentation_model import Model
from surgzoo.model.summary import ModelInfo, info

__all__ = [
    "CARDS_DIRECTORY",
    "Converted",
    "Model",
    "ModelInfo",
    "PretrainedEncoder",
    "create",
    "create_block",
    "create_loss",
    "import_checkpoint",
    "info",
    "list_models",
    "list_weights",
    "load",
    "package_weights",
    "push",
    "rename",
]
