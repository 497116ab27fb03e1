"""Contract checks for the parts of a network, and for losses.

A check's docstring states its contract, and is shown to the user when the check fails.
"""

import tempfile
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from surgzoo import registry
from surgzoo.classes import IGNORE_INDEX
from surgzoo.data.phantom import create_sample_frame
from surgzoo.inference.onnx_export import export
from surgzoo.model import Model, create_loss, load

ModelFactory = Callable[..., Model]  # takes `num_classes`, and for a decoder also the options of `create`
LossFactory = Callable[[Model | None], nn.Module]

INPUT_SIZE = (37, 70)  # not square, and not a multiple of the usual strides
EXAMPLE_BLOCKS = {"context": "pvf", "fusion": "dpr"}
MAX_AUTOCAST_ERROR = 0.25  # relative to the norm of the float32 logits


def check_shapes(build_model: ModelFactory) -> None:
    """Logits have the input size, even for one tiny training image, and the decoder's outputs are as declared."""
    _check_logits(build_model(3).eval(), input_shape=(2, 3, *INPUT_SIZE))
    model = build_model(1).train()
    _check_logits(model, input_shape=(1, 3, 20, 9))

    side = 2 * model.encoder.strides[-1]
    features = model.decoder(model.encoder(torch.randn(2, 3, side, side)))
    actual = [(feature.shape[1], side // feature.shape[2]) for feature in features]
    declared = list(zip(model.decoder.channels, model.decoder.strides, strict=True))  # type: ignore[arg-type]
    assert actual == declared, f"the decoder declares (channels, stride) {declared} but returns {actual}"


def check_gradients(build_model: ModelFactory) -> None:
    """Every trainable parameter receives a finite gradient."""
    model = build_model(3)
    _check_backward(model, create_loss(model=model))


def check_autocast(build_model: ModelFactory) -> None:
    """The model trains in mixed precision, and its logits stay close to the float32 logits."""
    model = build_model(3)
    _randomize_zero_parameters(model)
    images = torch.randn(2, 3, *INPUT_SIZE)
    expected = model.eval()(images)
    with torch.autocast("cpu", torch.bfloat16):
        error = (model(images) - expected).norm() / expected.norm()
    assert error < MAX_AUTOCAST_ERROR, (
        f"expected a relative error below {MAX_AUTOCAST_ERROR:.0%} under bf16 autocast, got {error:.0%}"
    )
    _check_backward(model.train(), create_loss(model=model), mixed_precision=True)


def check_save_and_reload(build_model: ModelFactory) -> None:
    """A reloaded model gives the same outputs, so all of its state is in parameters, buffers or options."""
    model = build_model(3)
    _randomize_zero_parameters(model)
    images = torch.randn(2, 3, *INPUT_SIZE)
    model(images)  # updates BatchNorm's running statistics
    with tempfile.TemporaryDirectory() as directory:
        model.eval().save(directory)
        reloaded = load(directory)
        torch.testing.assert_close(reloaded.outputs(images), model.outputs(images), atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(reloaded(images), reloaded.outputs(images)["logits"])


def check_blocks(build_model: ModelFactory) -> None:
    """The decoder trains with the blocks pvf and dpr, and with the heads pyramid and superlabel."""
    strides = build_model(3).decoder.strides
    has_coarse_output = max(strides) > 1  # type: ignore[arg-type]
    head = "pyramid+superlabel" if has_coarse_output else "superlabel"  # pyramid needs a stride above 1
    model = build_model(3, decoder_args=EXAMPLE_BLOCKS, head=head)
    _randomize_zero_parameters(model)
    _check_backward(model, create_loss(model=model))
    for role, name in EXAMPLE_BLOCKS.items():
        block_class = registry.load("block", name)
        blocks = {key: module for key, module in model.named_modules() if isinstance(module, block_class)}
        assert blocks, f"the decoder declares the parameter `{role}`, but does not build the block {name!r}"
        for key, block in blocks.items():
            has_gradient = any(parameter.grad is not None and parameter.grad.any() for parameter in block.parameters())
            assert has_gradient, f"the {role} block {key} receives no gradient"


def check_onnx_export(build_model: ModelFactory) -> None:
    """The ONNX export matches torch, also at input sizes other than the traced one."""
    model = build_model(3)
    _randomize_zero_parameters(model)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0  # without calibrated statistics, the logits would barely depend on the input
    frames = torch.stack([torch.from_numpy(create_sample_frame(index, (96, 128))) for index in range(4)])
    with torch.no_grad(), tempfile.TemporaryDirectory() as directory:
        model(model.normalize(frames))
        model.mark_untrained()  # no part is marked, so that `export` accepts the model
        export(model, f"{directory}/model.onnx")  # compares the outputs itself


def check_loss_backward(build_model: ModelFactory, build_loss: LossFactory) -> None:
    """The loss is a scalar with finite gradients, for binary, multi-class and half-precision logits."""
    for num_classes, mixed_precision in ((1, False), (3, False), (3, True)):
        model = build_model(num_classes)
        _check_backward(model, build_loss(model), mixed_precision=mixed_precision)


def check_ignored_pixels(build_model: ModelFactory, build_loss: LossFactory) -> None:
    """Outputs at ignored pixels do not affect the loss and receive no gradient, even if every pixel is ignored."""
    for num_classes in (1, 3):
        model = build_model(num_classes)
        loss = build_loss(model)
        outputs = model.outputs(torch.randn(2, 3, 64, 64))
        for first_ignored_column in (32, 0):
            target = torch.randint(max(2, num_classes), (2, 64, 64))
            target[..., first_ignored_column:] = IGNORE_INDEX
            _check_perturbed_outputs(loss, outputs, target)
    _check_standalone_loss(build_loss)


def _check_logits(model: Model, input_shape: tuple[int, ...]) -> None:
    batch_size, _, height, width = input_shape
    expected_shape = (batch_size, model.config.num_classes, height, width)
    logits = model(torch.randn(input_shape))
    assert logits.shape == expected_shape, (
        f"expected logits of shape {expected_shape} for input {input_shape}, got {tuple(logits.shape)}"
    )
    assert logits.isfinite().all(), "the logits contain NaN or infinity"


def _check_backward(model: Model, loss: nn.Module, *, mixed_precision: bool = False) -> None:
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed_precision):
        outputs = model.outputs(torch.randn(2, 3, *INPUT_SIZE))
        target = torch.randint(max(2, model.config.num_classes), (2, *INPUT_SIZE))
        value: Tensor = loss(outputs, target)
    logits_size = tuple(outputs["logits"].shape[2:])
    assert logits_size == INPUT_SIZE, f"expected logits of the input size {INPUT_SIZE}, got {logits_size}"
    assert value.shape == (), f"expected a scalar loss, got shape {tuple(value.shape)}"
    value.backward()
    invalid_names = [
        name
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and (parameter.grad is None or not parameter.grad.isfinite().all())
    ]
    assert not invalid_names, (
        f"{len(invalid_names)} parameters have a missing or non-finite gradient, such as {invalid_names[0]}"
    )


def _check_perturbed_outputs(loss: nn.Module, outputs: dict[str, Tensor], target: Tensor) -> None:
    ignore_mask = (target == IGNORE_INDEX)[:, None].float()
    ignore_masks = {name: F.interpolate(ignore_mask, logits.shape[2:]) for name, logits in outputs.items()}
    perturbed = {name: _add_noise(logits, ignore_masks[name]).requires_grad_() for name, logits in outputs.items()}
    value = loss(perturbed, target)
    assert torch.isclose(value, loss(outputs, target)), "the loss depends on ignored pixels, or is not finite"
    value.backward()
    invalid_names = [
        name
        for name, logits in perturbed.items()
        if logits.grad is not None and (logits.grad * ignore_masks[name]).any()
    ]
    assert not invalid_names, f"ignored pixels of the outputs {invalid_names} receive a gradient"


def _check_standalone_loss(build_loss: LossFactory) -> None:
    """Without a model, `create_loss` adds no adapter, so a loss that accepts `IGNORE_INDEX` must mask it itself."""
    logits = torch.randn(2, 3, 64, 64)
    target = torch.randint(3, (2, 64, 64))
    target[..., 32:] = IGNORE_INDEX
    perturbed = _add_noise(logits, (target == IGNORE_INDEX)[:, None])
    try:
        loss = build_loss(None)
        value = loss(logits, target)
        perturbed_value = loss(perturbed, target)
    except Exception:  # a wrapper loss requires a model, and a plain torch loss may require an adapted target
        return
    assert torch.isclose(value, perturbed_value), (
        f"the loss accepts the value {IGNORE_INDEX}, but depends on those pixels"
    )


def _add_noise(logits: Tensor, mask: Tensor) -> Tensor:
    """Return a detached copy of `logits` with large noise where `mask` is nonzero."""
    return (logits + 9 * torch.randn_like(logits) * mask).detach()


def _randomize_zero_parameters(model: Model) -> None:
    """Randomize the zero-initialized parameters, with which any two outputs could be trivially equal."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad and not parameter.any():
                parameter.normal_(std=0.02)


# The keys are part of the case ids, which `check_plugin` returns.
MODEL_CHECKS = {
    "shapes": check_shapes,
    "gradients": check_gradients,
    "autocast": check_autocast,
    "save_and_reload": check_save_and_reload,
}
DECODER_CHECKS = {**MODEL_CHECKS, "blocks": check_blocks}
LOSS_CHECKS = {"trains": check_loss_backward, "ignored_pixels": check_ignored_pixels}
