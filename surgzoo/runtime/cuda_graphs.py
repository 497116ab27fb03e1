"""CUDA graph capture and replay. Launching a small network's kernels takes longer than running them."""

import os
import pickle
import random
import warnings
from collections.abc import Callable, Hashable

import numpy as np
import torch
from torch import Tensor, nn

from surgzoo.utils.text import get_first_line

MAX_MEMORY_FRACTION = 1 / 3  # a graph retains its memory, and calls with other shapes allocate theirs in addition
MAX_GRAPHS = 4

_SYNC_WARNING = "called a synchronizing"  # the start of torch's warning for a host-device synchronization

type TensorFunction = Callable[..., Tensor]


def is_graph_capture_enabled(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SURGZOO_CUDA_GRAPHS") == "1"


class GraphedFunction:
    """Replays a function from CUDA tensors to a detached tensor as a CUDA graph.

    The function may accumulate into gradients that stay allocated. `modules` are the modules that it calls.

    A replay repeats the kernels but not the Python code around them. The first call with each signature (input shapes
    and training flags) therefore runs eagerly, and a function that depends on host state is never captured.
    """

    def __init__(self, function: TensorFunction, *modules: nn.Module) -> None:
        self._function = function
        self._modules = [submodule for module in modules for submodule in module.modules()]
        self._function_by_signature: dict[Hashable, TensorFunction] = {}
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, *inputs: Tensor) -> Tensor:
        input_shapes = tuple(tensor.shape for tensor in inputs)
        training_flags = tuple(module.training for module in self._modules)
        signature = input_shapes + training_flags
        with torch.cuda.device(inputs[0].device):
            if signature in self._function_by_signature:
                return self._function_by_signature[signature](*inputs)
            if len(self._function_by_signature) == MAX_GRAPHS:
                return self._function(*inputs)
            output, is_capturable = self._run_warmup(inputs)
            self._function_by_signature[signature] = self._capture_graph(inputs) if is_capturable else self._function
            return output

    def _run_warmup(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, bool]:
        """Call the function eagerly, and return its output and whether a graph can replace it."""
        initial_host_state = self._serialize_host_state()
        previous_debug_mode = torch.cuda.get_sync_debug_mode()
        available_bytes = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.filterwarnings("always", _SYNC_WARNING)
            torch.cuda.set_sync_debug_mode("warn")
            try:
                output = self._function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode(previous_debug_mode)

        has_synchronized = False
        for warning in caught_warnings:
            if _SYNC_WARNING in str(warning.message):
                has_synchronized = True
            else:
                warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
        fits_in_memory = torch.cuda.max_memory_allocated() < MAX_MEMORY_FRACTION * available_bytes
        is_capturable = fits_in_memory and not has_synchronized and self._serialize_host_state() == initial_host_state
        return output, is_capturable

    def _serialize_host_state(self) -> bytes:
        """Return the state that changes when the function draws random numbers on the CPU or counts its calls."""
        numeric_attributes = [
            value for module in self._modules for value in vars(module).values() if isinstance(value, int | float)
        ]
        generator_states = [random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()]
        return pickle.dumps([numeric_attributes, generator_states])

    def _capture_graph(self, example_inputs: tuple[Tensor, ...]) -> TensorFunction:
        """Return a function that replays the graph, or the eager function if the capture fails."""
        static_inputs = [tensor.clone() for tensor in example_inputs]
        graph = torch.cuda.CUDAGraph()
        try:
            # The error mode is thread-local because other threads keep pinning frames during the capture.
            with torch.cuda.graph(graph, self._memory_pool, torch.cuda.Stream(), capture_error_mode="thread_local"):
                static_output = self._function(*static_inputs)
        except RuntimeError as error:
            warnings.warn(f"CUDA graph capture failed ({get_first_line(error)}). Running eagerly.", stacklevel=1)
            return self._function

        def replay_graph(*inputs: Tensor) -> Tensor:
            for static_input, tensor in zip(static_inputs, inputs, strict=True):
                static_input.copy_(tensor)
            graph.replay()
            return static_output.clone()

        return replay_graph
