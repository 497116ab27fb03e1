"""The baseline for prediction: segmentation_models.pytorch, eager, with the same steps before and after the network."""

from collections.abc import Sequence

import cv2
import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional as F

from surgzoo.checkpoint.config import ModelConfig


class SmpPredictor:
    """The smp model of the same decoder and encoder. Its TernausNet is a U-Net with a narrower decoder."""

    def __init__(self, config: ModelConfig, device: torch.device, use_bf16: bool) -> None:
        decoder = "unet" if config.decoder == "ternausnet" else config.decoder
        model = smp.create_model(decoder, f"tu-{config.encoder}", encoder_weights=None, classes=config.num_classes)
        self.model = model.eval().to(device, memory_format=torch.channels_last)
        self.mean, self.std = 255 * torch.tensor([config.mean, config.std], device=device)
        self.size = config.size
        self.device = device
        self.use_bf16 = use_bf16

    def predict(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        return self._compute_logits(frames).argmax(1).byte().cpu().numpy()

    def predict_proba(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        return self._compute_logits(frames).softmax(1).cpu().numpy()

    @torch.inference_mode()
    def _compute_logits(self, frames: Sequence[np.ndarray]) -> torch.Tensor:
        resized = np.stack([cv2.resize(frame, self.size[::-1]) if self.size else frame for frame in frames])
        images = ((torch.from_numpy(resized).to(self.device) - self.mean) / self.std).permute(0, 3, 1, 2)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bf16):
            logits = self.model(images)
        return F.interpolate(logits.float(), frames[0].shape[:2], mode="bilinear")
