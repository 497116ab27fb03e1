"""The training forward pass, with `torch.compile` and DistributedDataParallel (DDP) where they apply."""

from contextlib import AbstractContextManager, nullcontext

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from surgzoo.model import Model
from surgzoo.nn import Outputs
from surgzoo.runtime import distributed


class ImageForward(nn.Module):
    """Exposes `Model.outputs` as `forward`, with the same result as that of `FeatureDecoder`."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, masks: Tensor, images: Tensor) -> tuple[Outputs, Tensor]:
        return self.model.outputs(images), masks


class Replica:
    """This process's copy of the model, kept in sync with those of the other processes.

    `module` wraps the model, and maps the masks and the inputs of a batch to the outputs and their target.
    """

    def __init__(self, module: nn.Module, device: torch.device, *, compile_model: bool) -> None:
        self._is_distributed = distributed.get_world_size() > 1
        if self._is_distributed and device.type == "cuda":  # torch implements SyncBatchNorm only for CUDA
            convert_sync_batchnorm(module)
        self._local_module = module
        if compile_model:
            self._local_module.compile(dynamic=False)
        self._ddp_module: DistributedDataParallel | None = None
        self._trainable_flags: list[bool] = []

    def compute_outputs(self, masks: Tensor, *inputs: Tensor) -> tuple[Outputs, Tensor]:
        module = self._local_module if self._ddp_module is None else self._ddp_module
        return module(masks, *inputs)

    def update_ddp_wrapper(self) -> None:
        """Rebuild the wrapper if parameters were frozen or unfrozen, since DDP reads those flags on construction."""
        trainable_flags = [parameter.requires_grad for parameter in self._local_module.parameters()]
        if self._is_distributed and trainable_flags != self._trainable_flags:
            self._ddp_module = None  # the previous wrapper must remove its gradient hooks first
            self._ddp_module = DistributedDataParallel(self._local_module)
            self._trainable_flags = trainable_flags

    def accumulate_gradients(self, *, synchronize: bool) -> AbstractContextManager:
        """Return a context for one forward and backward pass, which all-reduces the gradients if `synchronize`."""
        if self._ddp_module is None or synchronize:
            return nullcontext()
        return self._ddp_module.no_sync()

    def broadcast_buffers(self) -> None:
        """Copy the buffers of rank 0, so that every process validates with the BatchNorm statistics that are saved."""
        if self._is_distributed:
            for buffer in self._local_module.buffers():
                torch.distributed.broadcast(buffer, 0)
