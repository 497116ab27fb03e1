"""Builds a timm model as a feature extractor, and probes which input sizes it accepts."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn

from surgzoo.errors import ConfigError, HubError, SurgzooError
from surgzoo.hub.errors import translate_hub_errors
from surgzoo.model.modes import use_eval_mode
from surgzoo.model.processing import divide_rounding_up
from surgzoo.nn import Needs
from surgzoo.runtime.devices import raise_if_out_of_memory
from surgzoo.utils.text import get_first_line

VIT_PYRAMID_STRIDES = (4, 8, 16, 32)  # a plain ViT's feature maps are resampled to these
TOKEN_STRIDE = 16  # a token grid has this stride, whatever the patch size
MAX_INTERNAL_STRIDE = 128

# Transformers accept other input sizes than their default only with a keyword, which differs between families.
_DYNAMIC_SIZE_OPTIONS: tuple[dict[str, Any], ...] = ({"dynamic_img_size": True}, {"strict_img_size": False})


@dataclass(frozen=True)
class FeatureLayout:
    """The feature maps that a backbone returns, and the constraints on its input size."""

    channels: Sequence[int]
    strides: Sequence[int]
    is_isotropic: bool = False  # all feature maps have one size, as in a plain ViT
    is_token_grid: bool = False  # the image is resized to one patch per `TOKEN_STRIDE` pixels
    patch_size: int = 1  # the height and width must be multiples of this
    min_side: int = 1
    fixed_size: tuple[int, int] | None = None
    probed_multiple: int | None = None  # multiples of this are known to work as height and width

    def get_input_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the nearest (height, width) that the backbone accepts."""
        return self.fixed_size or (self._round_side(height), self._round_side(width))

    def _round_side(self, side: int) -> int:
        stride = TOKEN_STRIDE if self.is_token_grid else self.patch_size
        patch_count = (side + stride // 2) // stride
        min_patch_count = divide_rounding_up(self.min_side, self.patch_size)
        return max(patch_count, min_patch_count, 1) * self.patch_size


def select_levels(strides: Sequence[int], needs: Needs, input_scale: int) -> list[int]:
    """Return the indices of the feature maps for a decoder: the last one at each stride that `needs` allows."""
    min_stride = needs.min_stride * input_scale
    last_index_by_stride = {stride: index for index, stride in enumerate(strides) if stride >= min_stride}
    return [last_index_by_stride[stride] for stride in sorted(last_index_by_stride)][: needs.levels]


def extract_features(backbone: nn.Module, image: Tensor) -> list[Tensor]:
    """Return the backbone's feature maps as NCHW."""
    features = backbone(image)
    if getattr(backbone, "output_fmt", None) == "NHWC":
        return [feature.permute(0, 3, 1, 2) for feature in features]
    return list(features)


def find_size_multiple(backbone: nn.Module, layout: FeatureLayout, output_stride: int) -> int:
    """Return the multiple to pad the input sides to, or 1 if `backbone` accepts every multiple of `output_stride`.

    HRNet, for example, fuses a stride-32 branch into its feature maps even if only those up to stride 16 are used.
    """
    already_probed = layout.probed_multiple is not None and output_stride >= layout.probed_multiple
    if layout.is_isotropic or layout.fixed_size or already_probed:
        return 1
    multiple = output_stride
    with use_eval_mode(backbone), torch.no_grad():
        while multiple <= MAX_INTERNAL_STRIDE:
            # The factor is odd, so that the side is no multiple of the next candidate.
            odd_factor = max(3, math.ceil(layout.min_side / multiple)) | 1
            side = multiple * odd_factor
            try:
                extract_features(backbone, torch.zeros(1, 3, side, side))
                return multiple if multiple > output_stride else 1
            except (RuntimeError, AssertionError, ValueError) as error:
                raise_if_out_of_memory(error)
            multiple *= 2
    return 1


def create_timm_backbone(
    name: str, needs: Needs, input_scale: int, pretrained: bool, **options: Any
) -> tuple[nn.Module, FeatureLayout]:
    """Build the timm model `name` so that it returns the feature maps that `needs` specifies."""
    try:
        meta_model, options = _create_meta_model(name, needs, options)
        reductions = [level["reduction"] for level in meta_model.feature_info.info]
        indices, layout = _select_features(reductions, needs, input_scale)
    except Exception as error:
        raise _create_unsupported_encoder_error(name, error) from error

    is_vgg = timm.models.is_model_in_modules(name, ["vgg"])
    if is_vgg and not pretrained:  # timm would take seconds to initialize a classifier that it then discards
        options = options | {"mlp_ratio": 1 / 4096}
    if layout.is_token_grid and any(hasattr(module, "prune_intermediate_layers") for module in meta_model.children()):
        backbone: Any = _NormalizedTokens(_create_timm_model(name, pretrained, **options), indices)
    else:
        backbone = _create_timm_model(name, pretrained, features_only=True, out_indices=tuple(indices), **options)
    if needs.stem_pool_2x2 and isinstance(getattr(backbone, "maxpool", None), nn.MaxPool2d):
        backbone.maxpool = nn.MaxPool2d(2)
    if needs.fully_connected and indices[-1] == len(reductions) - 1 and is_vgg:
        backbone = _FullyConvolutionalVGG(backbone, _create_timm_model(name, pretrained).pre_logits)
    _unstride_narrow_layers(backbone)
    return backbone, _probe_layout(name, backbone, layout)


def _select_features(reductions: list[int], needs: Needs, input_scale: int) -> tuple[list[int], FeatureLayout]:
    """Return timm's `out_indices`, and their layout without the channels and size limits, which need probing."""
    # timm reports a few strides that are not exact powers of two; `Encoder` resizes those feature maps.
    strides = [2 ** round(math.log2(reduction)) for reduction in reductions]
    if len(set(strides)) != 1:
        indices = select_levels(strides, needs, input_scale)
        return indices, FeatureLayout([], [strides[index] for index in indices])

    if needs.token_depths:
        indices = sorted({math.ceil(len(reductions) * depth) - 1 for depth in needs.token_depths})
        layout = FeatureLayout([], [TOKEN_STRIDE] * len(indices), is_isotropic=True, patch_size=reductions[0])
        return indices, replace(layout, is_token_grid=True)

    # An isotropic model provides evenly spaced layers.
    levels = select_levels(VIT_PYRAMID_STRIDES, needs, input_scale)
    indices = [math.ceil(len(reductions) * (index + 1) / len(levels)) - 1 for index in range(len(levels))]
    pyramid_strides = [VIT_PYRAMID_STRIDES[level] for level in levels]
    return indices, FeatureLayout([], pyramid_strides, is_isotropic=True, patch_size=reductions[0])


def _unstride_narrow_layers(backbone: nn.Module) -> None:
    """Replace the stride of 1x1 convolutions with few input channels, as in FastViT's stem, by subsampling.

    The values are the same, but the strided form's channels-last backward pass corrupts memory in torch's CPU kernel.
    """
    for layer in backbone.modules():
        if not isinstance(layer, nn.Conv2d):
            continue
        is_pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
        if is_pointwise and layer.in_channels < 16 and layer.stride != (1, 1):
            layer.register_forward_pre_hook(partial(_subsample_input, layer.stride))
            layer.stride = (1, 1)


def _subsample_input(stride: Sequence[int], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


class _NormalizedTokens(nn.Module):
    """Returns the tokens of a ViT's layers `indices` after its final norm, which `features_only` would discard."""

    timm_prefixes = {"model.": ""}

    def __init__(self, model: Any, indices: list[int]) -> None:
        super().__init__()
        self.model = model
        self.pretrained_cfg = model.pretrained_cfg
        self.indices = model.prune_intermediate_layers(indices, prune_norm=False)

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.model.forward_intermediates(image, indices=self.indices, norm=True, intermediates_only=True)


class _FullyConvolutionalVGG(nn.Module):
    """Applies a VGG classifier's fc6 and fc7, which timm stores as convolutions, to the last feature map."""

    # Maps the prefixes of the state dict to those of timm's VGG.
    timm_prefixes = {"features.": "", "layers.0.": "pre_logits.fc1.", "layers.3.": "pre_logits.fc2."}

    def __init__(self, features: Any, classifier: Any) -> None:
        super().__init__()
        self.features = features
        self.pretrained_cfg = features.pretrained_cfg
        classifier.fc1.padding = tuple(side // 2 for side in classifier.fc1.kernel_size)
        self.layers = nn.Sequential(
            classifier.fc1,
            nn.ReLU(inplace=True),
            nn.Dropout2d(0.5),
            classifier.fc2,
            nn.ReLU(inplace=True),
            nn.Dropout2d(0.5),
        )

    def forward(self, image: Tensor) -> list[Tensor]:
        *finer_features, coarsest = self.features(image)
        return [*finer_features, self.layers(coarsest)]


def _create_meta_model(name: str, needs: Needs, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the model on the meta device, for reading its `feature_info`, and the keywords that it accepted."""
    candidates: Sequence[dict[str, Any]] = ()
    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        candidates = _DYNAMIC_SIZE_OPTIONS
    elif needs.output_stride:
        candidates = [{"output_stride": needs.output_stride}]
    with torch.device("meta"):
        for extra_options in candidates:
            with suppress(TypeError, AssertionError):
                return timm.create_model(name, features_only=True, **options, **extra_options), options | extra_options
        return timm.create_model(name, features_only=True, **options), options


def _create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    try:
        with translate_hub_errors("their repository"):
            return timm.create_model(name, pretrained=pretrained, **options)
    except SurgzooError as error:
        raise HubError(
            f"Cannot get the pretrained weights of {name!r}: {error} To start without them, pass `pretrained=False`."
        ) from error
    except Exception as error:
        raise_if_out_of_memory(error)
        if pretrained:  # the architecture has already been built on the meta device, so the weights are the cause
            raise SurgzooError(
                f"The pretrained weights of {name!r} cannot be loaded ({get_first_line(error)}). "
                "Choose other weights, or pass `pretrained=False`."
            ) from error
        raise _create_unsupported_encoder_error(name, error) from error


def _probe_layout(name: str, backbone: Any, layout: FeatureLayout) -> FeatureLayout:
    """Complete `layout` by running `backbone` on small images, then on larger ones, and finally at its default size."""
    default_size = tuple(backbone.pretrained_cfg["input_size"][1:])
    candidates: list[tuple[FeatureLayout, list[tuple[int, int]]]] = [
        (replace(layout, min_side=32), [(32, 64), (96, 160)]),
        (replace(layout, min_side=128), [(128, 128), (160, 288)]),
        (replace(layout, fixed_size=default_size), [default_size]),
    ]
    backbone.eval()
    for candidate, sizes in candidates:
        try:
            with torch.no_grad():
                for size in sizes:
                    features = extract_features(backbone, torch.zeros(1, 3, *candidate.get_input_size(*size)))
            if len(features) != len(layout.strides) or any(feature.ndim != 4 for feature in features):
                raise ValueError("it returns no feature pyramid")
        except Exception as error:
            raise_if_out_of_memory(error)
            last_error = error
            continue
        backbone.train()
        return replace(candidate, channels=[feature.shape[1] for feature in features], probed_multiple=32)
    raise _create_unsupported_encoder_error(name, last_error) from last_error


def _create_unsupported_encoder_error(name: str, error: Exception) -> ConfigError:
    return ConfigError(f"{name!r} cannot serve as an encoder here ({get_first_line(error)}). Choose another encoder.")
