"""Adapts any backbone to a feature pyramid: NCHW feature maps, finest first, at exact power-of-two strides."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo import registry, schema
from surgzoo.checkpoint.config import Mean, Std, WeightSource
from surgzoo.errors import ConfigError
from surgzoo.model.encoder_spec import has_default_weights, resolve_encoder
from surgzoo.model.pretrained_encoder import IMAGENET_MEAN, IMAGENET_STD
from surgzoo.model.processing import crop_padding, pad_to_multiple
from surgzoo.model.timm_adapter import (
    FeatureLayout,
    create_timm_backbone,
    extract_features,
    find_size_multiple,
    select_levels,
)
from surgzoo.nn import Needs, conv, resize
from surgzoo.utils.files import PathLike

_PLUGIN_METADATA_KEYS = ("mean", "std", "license")  # optional attributes of an encoder plugin


class Encoder(nn.Module):
    """Wraps a timm model or an encoder plugin. Only `backbone` can have pretrained weights."""

    def __init__(
        self,
        name: str,
        needs: Needs,
        pretrained: bool,
        input_scale: Annotated[int, schema.Range(1, 2)] | None = None,
        drop_path_rate: schema.Fraction | None = None,
        mean: Mean | None = None,
        std: Std | None = None,
        weights: PathLike | None = None,
        variant: str | None = None,
    ) -> None:
        super().__init__()
        spec = resolve_encoder(name, pretrained, weights, variant)
        load_own_weights = pretrained and not spec.checkpoint
        self.variant = spec.variant
        self.has_weights = has_default_weights(name)
        self.input_scale = input_scale or _get_default_input_scale(name, needs)
        options = {} if drop_path_rate is None else {"drop_path_rate": drop_path_rate}
        metadata: dict[str, Any]
        if spec.timm_name is None:
            self.backbone = registry.build("encoder", name, {"pretrained": load_own_weights}, options)
            self.layout = FeatureLayout(self.backbone.channels, self.backbone.strides)
            self.levels = select_levels(self.layout.strides, needs, self.input_scale)
            metadata = {
                key: getattr(self.backbone, key) for key in _PLUGIN_METADATA_KEYS if hasattr(self.backbone, key)
            }
        else:
            self.backbone, self.layout = create_timm_backbone(
                spec.timm_name, needs, self.input_scale, load_own_weights, **spec.timm_args | options
            )
            self.levels = list(range(len(self.layout.strides)))
            metadata = self.backbone.pretrained_cfg

        min_level_count = min(2, needs.levels)
        if len(self.levels) < min_level_count:
            raise ConfigError(
                f"The encoder {name!r} has too few feature maps at strides that this decoder can use: "
                f"expected at least {min_level_count}, got {len(self.levels)}. Choose another encoder."
            )

        spec.prepare_backbone(self.backbone)
        self.pretrained = bool(spec.checkpoint) or (pretrained and self.has_weights)
        weights_name = ".".join(filter(None, (metadata.get("architecture", name), metadata.get("tag"))))
        source = spec.source or WeightSource("encoder", weights_name, metadata.get("license"))
        self.sources = [source] if self.pretrained else []
        metadata = metadata | spec.normalization
        self.mean = mean or tuple(metadata.get("mean", IMAGENET_MEAN))
        self.std = std or tuple(metadata.get("std", IMAGENET_STD))
        self.strides = [self.layout.strides[level] // self.input_scale for level in self.levels]
        self.size_multiple = find_size_multiple(self.backbone, self.layout, self.layout.strides[self.levels[-1]])

        self.channels = [self.layout.channels[level] for level in self.levels]
        self.neck = nn.ModuleList(nn.Identity() for _ in self.levels)
        if self.layout.is_isotropic and not self.layout.is_token_grid:
            # A ViT's full width at stride 4 would make the decoder cost more than the encoder.
            for index, stride in enumerate(self.strides):
                in_channels = self.channels[index]
                self.channels[index] = min(in_channels, 16 * stride)
                projection = conv(in_channels, self.channels[index], 1)
                self.neck[index] = nn.Sequential(nn.GroupNorm(1, in_channels), projection)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the feature maps of an Nx3xHxW `image` whose H and W are multiples of the coarsest stride."""
        return self.project(self.extract(image), image.shape[-2:])

    def extract(self, image: Tensor) -> list[Tensor]:
        """Return the backbone's feature maps, which stay the same for an image while the backbone is frozen."""
        if self.input_scale > 1:
            image = F.interpolate(image, scale_factor=self.input_scale)
        image = resize(image, self.layout.get_input_size(*image.shape[-2:]))
        padded = pad_to_multiple(image, self.size_multiple) if self.size_multiple > 1 else image
        features = extract_features(self.backbone, padded)
        return [crop_padding(features[level], padded, image) for level in self.levels]

    def project(self, features: Sequence[Tensor], image_size: Sequence[int]) -> list[Tensor]:
        """Convert the result of `extract` to the pyramid's channels and strides."""
        height, width = image_size
        return [
            resize(neck(feature), (height // stride, width // stride))
            for neck, feature, stride in zip(self.neck, features, self.strides, strict=True)
        ]

    def freeze_embeddings(self) -> None:
        """Freeze the embeddings of a plain ViT. Training them degrades DINOv2, even at a small learning rate."""
        if not self.layout.is_isotropic:
            return
        for name, parameter in self.backbone.named_parameters():
            if "_embed" in name or name.endswith("_token"):
                parameter.requires_grad_(False)

    def freeze_unused(self, features: list[Tensor]) -> None:
        """Freeze the parameters that `features` do not depend on. DDP rejects parameters that get no gradient."""
        used_ids = find_leaf_ids(features)
        if not used_ids:  # inference mode records no autograd graph
            return
        for parameter in self.parameters():
            parameter.requires_grad_(id(parameter) in used_ids)


def find_leaf_ids(outputs: Sequence[Tensor]) -> set[int]:
    """Return the `id` of each leaf tensor in the autograd graph of `outputs`."""
    pending: list[Any] = [output.grad_fn for output in outputs if output.grad_fn]
    visited = set(pending)
    while pending:
        parents = {parent for parent, _ in pending.pop().next_functions if parent} - visited
        visited |= parents
        pending += parents
    return {id(node.variable) for node in visited if hasattr(node, "variable")}


def _get_default_input_scale(name: str, needs: Needs) -> int:
    architecture = name.partition(".")[0]
    for pattern, scale in needs.input_scale.items():
        if fnmatchcase(architecture, pattern):
            return scale
    return 1
