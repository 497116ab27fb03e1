"""The segmentation model: an encoder, a decoder and a head."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor, nn

from surgzoo import registry, schema
from surgzoo.checkpoint.config import UNKNOWN_DATA, ModelConfig
from surgzoo.checkpoint.directory import check_save_directory, write_model_directory
from surgzoo.checkpoint.transfer import PushResult, upload_model
from surgzoo.errors import SurgzooError
from surgzoo.model.checksums import Checksums, compute_checksums, match_checksums
from surgzoo.model.decoders import build_decoder
from surgzoo.model.encoder import Encoder
from surgzoo.model.heads import build_head
from surgzoo.model.images import ImageLike
from surgzoo.model.modes import (
    allow_single_value_batch_norm,
    copy_as_float32,
    resolve_precision,
    use_eval_mode,
    use_precision,
)
from surgzoo.model.prediction import Images, predict_images
from surgzoo.model.processing import (
    crop_padding,
    pad_to_multiple,
)
from surgzoo.model.segmenter import Segmenter
from surgzoo.nn import Decoder, Outputs
from surgzoo.nn.base import get_head_outputs
from surgzoo.nn.onednn import use_tiled_gradients
from surgzoo.runtime.devices import DTYPES, Precision
from surgzoo.utils.files import PathLike

DEFAULT_SIZE = (512, 512)  # for measuring a model whose config has no `size`


class Model(nn.Module):
    """A segmentation model, which maps normalized Nx3xHxW images of any size to NxKxHxW logits.

    Build one with `create` or `load`.

    Args:
        config: The architecture, classes and preprocessing.
        pretrained_encoder: Load the encoder's pretrained weights.
        encoder_weights: A file or Hub address to load the encoder's weights from instead, as in `create`.

    Attributes:
        encoder: Maps images to feature maps, finest first.
        decoder: Maps the encoder's feature maps to those that the head reads.
        head: Maps the decoder's feature maps to logits.
        config: The content of `config.json`.
    """

    def __init__(
        self, config: ModelConfig, pretrained_encoder: bool = False, encoder_weights: PathLike | None = None
    ) -> None:
        super().__init__()
        needs = getattr(registry.load("decoder", config.decoder), "needs", Decoder.needs)
        encoder_kwargs = {
            "name": config.encoder,
            "needs": needs,
            "pretrained": pretrained_encoder,
            "weights": encoder_weights,  # always injected, so that an untrusted `encoder_args` cannot set it
            "variant": config.encoder_variant,
        }
        self.encoder = Encoder(**schema.bind_arguments(Encoder, encoder_kwargs, config.encoder_args, "encoder_args"))
        self.decoder = build_decoder(config, self.encoder)
        self.head = build_head(config.head, self.decoder, config.num_classes, config.head_args)
        self.config = replace(
            config,
            mean=config.mean or self.encoder.mean,
            std=config.std or self.encoder.std,
            sources=(*config.sources, *self.encoder.sources),
            encoder_variant=self.encoder.variant,
        )
        # `create` and `load` set these through `mark_untrained`, once the weights are final.
        self._config_checksums: Checksums = {}  # of the weights that `config` describes
        self._untrained_checksums: Checksums = {}  # of the parameters that have their initial values

    def forward(self, x: Tensor) -> Tensor:
        """Compute the logits.

        Args:
            x: Normalized images, as Nx3xHxW floats of any height and width.

        Returns:
            NxKxHxW logits, where K is `num_classes`. K = 1 means a sigmoid.

        Raises:
            SurgzooError: `x` has another shape or dtype.
        """
        padded = self.pad_input(x)
        with allow_single_value_batch_norm(self, len(x)), use_tiled_gradients(x):
            features = self.decoder(self.encoder(padded))
            logits = self.head(features, padded.shape[-2:])
        return crop_padding(logits, padded, x)

    def outputs(self, x: Tensor) -> Outputs:
        """Compute the logits and the auxiliary outputs, for a loss from `create_loss(name, model=model)`.

        Args:
            x: Normalized images, as Nx3xHxW floats of any height and width.

        Returns:
            A dictionary with the NxKxHxW "logits" and the auxiliary outputs of each wrapper head.

        Raises:
            SurgzooError: `x` has another shape or dtype.
        """
        padded = self.pad_input(x)
        with allow_single_value_batch_norm(self, len(x)), use_tiled_gradients(x):
            features = self.decoder(self.encoder(padded))
            outputs = get_head_outputs(self.head, features, padded.shape[-2:])
        return {name: crop_padding(output, padded, x) for name, output in outputs.items()}

    @overload
    def predict(self, image: ImageLike, *, precision: Precision = ...) -> np.ndarray: ...
    @overload
    def predict(self, image: list | tuple, *, precision: Precision = ...) -> list[np.ndarray]: ...
    @overload
    def predict(self, image: Iterator[ImageLike], *, precision: Precision = ...) -> Iterator[np.ndarray]: ...
    def predict(self, image: Images, *, precision: Precision = "auto") -> Any:
        """Segment one image or many with the current weights, in eval mode and in batches.

        Args:
            image: A path, a PIL image, or an HxWx3 RGB array or tensor, of uint8 or of floats from 0 to 1. A tensor may
                also be 3xHxW. Many images are a sequence or an iterator of those, of any sizes, or an array or tensor
                with a leading batch axis.
            precision: "fp32", "bf16", "fp16" or "auto". "auto" selects half precision where the hardware supports it,
                which changes a few boundary pixels.

        Returns:
            An HxW uint8 array of class IDs for each image, at its size. A sequence gives a list, a batch gives one
            NxHxW array, and an iterator gives an iterator, whose memory does not grow with the number of images.

        Raises:
            SurgzooError: The model is untrained, `image` or `precision` is invalid, or memory runs out.
        """
        return predict_images(self._create_segmenter(precision), image)

    @overload
    def predict_proba(self, image: ImageLike, *, precision: Precision = ...) -> np.ndarray: ...
    @overload
    def predict_proba(self, image: list | tuple, *, precision: Precision = ...) -> list[np.ndarray]: ...
    @overload
    def predict_proba(self, image: Iterator[ImageLike], *, precision: Precision = ...) -> Iterator[np.ndarray]: ...
    def predict_proba(self, image: Images, *, precision: Precision = "auto") -> Any:
        """Compute the class probabilities of one image or many. Their argmax is the mask of `predict`.

        Args:
            image: One image or many, as for `predict`.
            precision: As for `predict`.

        Returns:
            A KxHxW float32 array for each image, at its size and in the container of `predict`. It sums to 1 over
            the classes, and K is 2 for a binary model.

        Raises:
            SurgzooError: The model is untrained, `image` or `precision` is invalid, or memory runs out.
        """
        return predict_images(self._create_segmenter(precision), image, probabilities=True)

    def _create_segmenter(self, precision: Precision) -> Segmenter:
        backend = TorchBackend(self, precision)
        self.require_trained()
        return Segmenter([backend])

    def normalize(self, frames: Tensor) -> Tensor:
        """Convert frames to the model's input, with its `mean` and `std`. It does not resize them.

        Args:
            frames: NxHxWx3 uint8 RGB frames, on any device.

        Returns:
            Nx3xHxW floats, with the model's device and dtype.
        """
        weight = next(self.parameters())
        statistics = torch.tensor([self.config.mean, self.config.std]).mul(255)
        mean, std = statistics.to(weight.device, non_blocking=True)
        normalized = frames.to(weight.device, non_blocking=True).sub(mean) / std
        return normalized.to(weight.dtype).permute(0, 3, 1, 2)

    def save(self, path: PathLike) -> None:
        """Write `model.safetensors`, `config.json` and the model card, `README.md`.

        Args:
            path: The output directory. Only an earlier save of the same model is overwritten.

        Raises:
            SurgzooError: `path` contains another model, is part of a run directory, or cannot be written.
        """
        check_save_directory(Path(path).expanduser(), self.config)
        write_model_directory(path, self.get_current_config(), self.state_dict(), trained=self.trained)

    def push_to_hub(self, repo: str, *, public: bool = False, dry_run: bool = False) -> PushResult:
        """Upload the weights, config and model card to the Hugging Face Hub.

        Args:
            repo: The repository, as "org/name". It is created if it does not exist.
            public: Create a new repository as public, and allow uploads to a public one. A private one stays private.
            dry_run: Prepare the files without uploading them.

        Returns:
            A `PushResult` with the repository's `address` and the `files`.

        Raises:
            HubError: A request to the Hub failed.
            SurgzooError: The model is untrained, or its config contains a local path.
        """
        self.require_trained()
        return upload_model(self.get_current_config(), self.state_dict(), repo, public=public, dry_run=dry_run)

    def get_current_config(self) -> ModelConfig:
        """Return `config`, without its scores and with incomplete provenance if user code has changed the weights."""
        weights = self.state_dict()
        if weights.keys() == self._config_checksums.keys() and match_checksums(weights, self._config_checksums):
            return self.config
        config = self.config.drop_scores()
        provenance = config.provenance and replace(config.provenance, videos_known=False)
        return replace(config, sources=(*config.sources, UNKNOWN_DATA), provenance=provenance)

    @contextmanager
    def inference(self) -> Iterator[None]:
        """Enter eval mode without gradients, and restore the mode of every module on exit."""
        with use_eval_mode(self), torch.no_grad():
            yield

    @property
    def default_loss(self) -> str:
        """The name of the decoder's default loss."""
        return getattr(self.decoder, "default_loss", Decoder.default_loss)

    @property
    def trained(self) -> bool:
        """False while the newly created modules still have their initial weights."""
        if self._untrained_checksums and not match_checksums(self.state_dict(), self._untrained_checksums):
            self._untrained_checksums = {}
        return not self._untrained_checksums

    def mark_untrained(self, *module_names: str) -> None:
        """Record the current weights as those that `config` describes.

        Args:
            *module_names: The child modules that have initial weights, such as "head". All others count as trained.
        """
        self._config_checksums = compute_checksums(self.state_dict())
        # Buffers are excluded: a forward pass updates BatchNorm statistics without training anything.
        parameter_names = {name for name, _ in self.named_parameters() if name.partition(".")[0] in module_names}
        self._untrained_checksums = {
            name: checksums for name, checksums in self._config_checksums.items() if name in parameter_names
        }

    def require_trained(self) -> None:
        """Raise `SurgzooError` if the decoder or head has its initial weights."""
        if not self.trained:
            raise SurgzooError(
                f"The decoder or head of {self.config.name} is untrained, so its masks would be noise. "
                "Train it (`surgzoo train`), or load a trained model."
            )

    def run_meta_forward(self) -> None:
        """Run one frame on the meta device, so that a dispatch mode can count FLOPs or memory without computing."""
        named_tensors = (*self.named_parameters(), *self.named_buffers())
        meta_tensors = {name: tensor.to("meta") for name, tensor in named_tensors}
        height, width = self.config.size or DEFAULT_SIZE
        with self.inference():
            image = torch.empty(1, 3, height, width, device="meta")
            torch.func.functional_call(self, meta_tensors, image)

    def pad_input(self, x: Tensor) -> Tensor:
        """Pad the input at the bottom and right, as the encoder requires.

        Args:
            x: Normalized images, as Nx3xHxW floats of any height and width.

        Returns:
            The images, with a height and width that are multiples of the encoder's coarsest stride.

        Raises:
            SurgzooError: `x` has another shape or dtype.
        """
        if x.ndim != 4 or x.shape[1] != 3 or not x.is_floating_point():
            raise SurgzooError(
                f"x: expected Nx3xHxW floats, got {x.dtype} of shape {tuple(x.shape)}. For an image, use `predict`."
            )
        return pad_to_multiple(x, self.encoder.strides[-1]).contiguous(memory_format=torch.channels_last)


class TorchBackend:
    """The `Backend` that runs the model itself in eval mode, with its current weights and hooks."""

    def __init__(self, model: Model, precision: str = "fp32", config: ModelConfig | None = None) -> None:
        weight = next(model.parameters())
        self.config = config or model.config
        self.device = weight.device
        self.precision = resolve_precision(precision, weight)
        # Autocast only casts float32 down, so weights of another dtype need a temporary copy.
        self.model = model if weight.dtype in (torch.float32, DTYPES[self.precision]) else copy_as_float32(model)

    def __call__(self, frames: Tensor) -> Tensor:
        with self.model.inference(), use_precision(self.precision, self.device):
            return self.model(self.model.normalize(frames))
