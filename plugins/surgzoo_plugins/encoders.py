"""Surgical foundation encoders: weights for timm architectures, in their authors' Hub repositories."""

import re

from timm.models.metaformer import StarReLU
from torch import Tensor, nn

from surgzoo.model import PretrainedEncoder, rename

_GENERATED_WEIGHTS_NOTE = "The loader was tested on generated weights only, not on the authors' file."
_SURGENET_LICENSE = "cc-by-nc-sa-4.0"
_SURGENET_LICENSE_NOTE = "The authors state CC BY-NC-SA without a version, and allow no commercial use."
_SURGENET_NOTE = (
    f"{_SURGENET_LICENSE_NOTE} They state no input normalization, so ImageNet's is assumed. {_GENERATED_WEIGHTS_NOTE}"
)
_SURGENET_CREDIT = (
    "Jaspers et al., Scaling up self-supervised learning for improved surgical foundation models, "
    "Medical Image Analysis 108, 103873, 2026"
)
_THIRD_PARTY_LICENSE_NOTE = (
    "The license is as third parties report it; confirm it on the page of the Hub repository. "
    f"{_GENERATED_WEIGHTS_NOTE}"
)

_TORCHVISION_BLOCK_NAMES = {
    "block.0": "conv_dw",
    "block.2": "norm",
    "block.3": "mlp.fc1",
    "block.5": "mlp.fc2",
    "layer_scale": "gamma",
}


def replace_star_relu(model: nn.Module) -> None:
    """Replace every StarReLU with ReLU, as SurgeNet's CAFormer does."""
    for name, module in list(model.named_modules()):
        if isinstance(module, StarReLU):
            model.set_submodule(name, nn.ReLU())


def convert_torchvision_convnext(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of torchvision's ConvNeXt, whose `features` alternate downsampling layers and stages."""
    prefixes = {"features.0": "stem"}
    for key in tensors:
        if match := re.match(r"features\.([1357])\.(\d+)", key):
            block = f"stages.{int(match[1]) // 2}.blocks.{match[2]}"
            prefixes |= {f"{match[0]}.{old}": f"{block}.{new}" for old, new in _TORCHVISION_BLOCK_NAMES.items()}
    prefixes |= {f"features.{2 * stage}": f"stages.{stage}.downsample" for stage in (1, 2, 3)}
    renamed = rename(tensors, prefixes)
    return {key: tensor.flatten() if key.endswith(".gamma") else tensor for key, tensor in renamed.items()}


def _create_surgenet_dinov2(size: str) -> PretrainedEncoder:
    return PretrainedEncoder(
        address=f"hf-hub:rlpddejong/SurgeNetXL_DINOv1-v3/DINOv2_ViT{size[0]}14_size336_SurgeNetXL.pth",
        license=_SURGENET_LICENSE,
        credit="de Jong et al., Towards Effective Surgical Representation Learning with DINO Models, MIDL 2026",
        note=f"{_SURGENET_LICENSE_NOTE} {_GENERATED_WEIGHTS_NOTE}",
        timm_args={"img_size": 336},  # the pretraining size, so that the position embedding is loaded unchanged
        # The authors' configurations disagree on which sizes have register tokens.
        variants={"register_tokens": f"vit_{size}_patch14_reg4_dinov2"},
    )


SURGENET_XL_CAFORMER = PretrainedEncoder(
    address="hf-hub:TimJaspersTue/SurgeNetModels/SurgeNetXL_checkpoint_epoch0050_teacher.pth",
    license=_SURGENET_LICENSE,
    credit=_SURGENET_CREDIT,
    note=_SURGENET_NOTE,
    modify=replace_star_relu,
)

SURGENET_CONVNEXTV2 = PretrainedEncoder(
    address="hf-hub:TimJaspersTue/SurgeNetModels/SurgeNet_ConvNextv2_checkpoint_epoch0050_teacher.pth",
    license=_SURGENET_LICENSE,
    credit=_SURGENET_CREDIT,
    note=_SURGENET_NOTE,
)

SURGENET_XL_DINOV2_SMALL = _create_surgenet_dinov2("small")
SURGENET_XL_DINOV2_BASE = _create_surgenet_dinov2("base")
SURGENET_XL_DINOV2_LARGE = _create_surgenet_dinov2("large")

LEMONFM = PretrainedEncoder(
    address="hf-hub:visurg/LemonFM/lemonfm.pth",
    license="apache-2.0",
    credit=(
        "Che et al., LEMON: A Large Endoscopic MONocular Dataset and Foundation Model for Perception in Surgical "
        "Settings, CVPR 2026, 42659-42669"
    ),
    note=_THIRD_PARTY_LICENSE_NOTE,
    convert=convert_torchvision_convnext,
)

ENDOVIT = PretrainedEncoder(
    address="hf-hub:egeozsoy/EndoViT/pytorch_model.bin",
    license="apache-2.0",
    credit="Batić et al., Whether and When does Endoscopy Domain Pretraining Make Sense?, arXiv:2303.17636, 2023",
    note=_THIRD_PARTY_LICENSE_NOTE,
    mean=(0.3464, 0.2280, 0.2228),
    std=(0.2520, 0.2128, 0.2093),
)
