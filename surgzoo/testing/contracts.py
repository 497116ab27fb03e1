"""Creates and runs the contract test cases of registered plugins."""

import linecache
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from surgzoo import registry
from surgzoo.errors import ConfigError, SurgzooError, create_unknown_name_error
from surgzoo.model import Model, create, create_loss
from surgzoo.model.heads import get_example_head_args
from surgzoo.nn import WrapperLoss
from surgzoo.schema import check_keywords
from surgzoo.testing import checks, static_checks
from surgzoo.utils.console import track_progress

SMALL_ENCODER = "test_resnet"  # timm's smallest network with the usual five strides

_NON_PLUGIN_PACKAGES = {"surgzoo", "torch", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Case:
    """One contract check of one plugin. `str(case)` is its id, `<kind>-<name>-<check>`.

    Attributes:
        kind: The kind of the plugin, such as "decoder".
        name: The name of the plugin.
        check: The name of the check, such as "shapes".
        function: The check function, whose docstring states the contract.
        arguments: The positional arguments of `function`.
    """

    kind: str
    name: str
    check: str
    function: Callable[..., None] = field(repr=False)
    arguments: tuple[Any, ...] = field(repr=False)

    def __str__(self) -> str:
        return f"{self.kind}-{self.name}-{self.check}"

    def run(self) -> None:
        """Run the check on the CPU with a fixed seed. The state of torch's CPU generator is restored afterwards.

        Raises:
            AssertionError: The plugin violates the contract.
            SurgzooError: The plugin cannot be imported or built.
            Exception: Any error that the plugin's own code raises is propagated.
        """
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.function(*self.arguments)


@check_keywords
def cases(distribution: str | None = None) -> list[Case]:
    """List the contract test cases of plugins. A plugin is not imported until one of its cases runs.

    Args:
        distribution: The name of an installed distribution, such as "acme-surgery". By default, every installed or
            registered plugin is included.

    Returns:
        The cases, ordered by kind and plugin name. Call `case.run()` in a parametrized test.

    Raises:
        ConfigError: `distribution` is not installed.
    """
    return [
        case
        for kind in registry.KINDS
        for name in registry.list_plugins(kind, distribution)
        for case in _create_cases(kind, name)
    ]


@check_keywords
def check_plugin(name: str, kind: str | None = None) -> dict[str, str | None]:
    """Run the contract tests of a plugin, or of every plugin in a distribution.

    Args:
        name: The name of a plugin. If no plugin has this name, it is the name of an installed distribution.
        kind: Check only plugins of this kind: "decoder", "encoder", "block", "head", "loss", "dataset", "recipe",
            "card", "converter" or "writer". By default, every kind is checked.

    Returns:
        A mapping from each case id, such as "decoder-unet-shapes", to None if the case passed. A failed case maps to a
        report of the error, the line of the plugin that raised it, and the violated contract.

    Raises:
        ConfigError: `kind` is unknown, or no plugin or distribution is called `name`.
    """
    selected_cases = _select_cases(name, kind)
    return {str(case): _run_case(case) for case in track_progress(selected_cases, len(selected_cases), "Checking")}


def create_small_model(name: str, num_classes: int = 3, **options: Any) -> Model:
    """Call `create`, with placeholders for the `head_args` that depend on a dataset."""
    example_args = get_example_head_args(options.get("head"), num_classes)
    if example_args:
        options["head_args"] = example_args
    return create(name, num_classes=num_classes, **options)


def _select_cases(name: str, kind: str | None) -> list[Case]:
    """Return the cases of the plugins called `name`, or else those of the distribution `name`."""
    if kind is not None and kind not in registry.KINDS:
        raise create_unknown_name_error("kind of plugin", kind, registry.KINDS)
    candidates = [case for case in cases() if kind in (None, case.kind)]
    selected_cases = [case for case in candidates if case.name == name]
    if not selected_cases:
        with suppress(SurgzooError):  # `name` is not an installed distribution
            selected_cases = [case for case in cases(name) if kind in (None, case.kind)]
    if not selected_cases:
        error = create_unknown_name_error("plugin or distribution", name, {case.name for case in candidates})
        raise ConfigError(f"{error} Install a new package first, with `pip install -e DIRECTORY`.")
    return selected_cases


def _create_cases(kind: str, name: str) -> list[Case]:
    check_functions: Mapping[str, Callable[..., None]]
    arguments: tuple[Any, ...]
    build_model = partial(_build_host_model, kind, name)
    if kind in static_checks.CHECKS_BY_KIND:
        check_functions = static_checks.CHECKS_BY_KIND[kind]
        arguments = (name,)
    elif kind == "encoder" and "." in name:  # the architecture is timm's, and a check must not download weights
        check_functions = static_checks.PRETRAINED_ENCODER_CHECKS
        arguments = (name,)
    elif kind == "loss":
        check_functions = checks.LOSS_CHECKS
        arguments = (build_model, partial(create_loss, name))
    else:
        check_functions = checks.DECODER_CHECKS if kind == "decoder" else checks.MODEL_CHECKS
        arguments = (build_model,)
    return [Case(kind, name, check, function, arguments) for check, function in check_functions.items()]


def _build_host_model(kind: str, name: str, num_classes: int, **options: Any) -> Model:
    """Build a small model that exercises the plugin `name`. `options` are those of `create`, for a decoder only."""
    if kind == "decoder":
        assert "_" not in name, f"expected a decoder name without underscores, got {name!r}"
        return create_small_model(f"{name}_{SMALL_ENCODER}", num_classes, **options)
    if kind == "encoder":
        return create_small_model(f"unet_{name}", num_classes)
    if kind == "block":
        role = getattr(registry.load("block", name), "role", None)
        assert role, f"the block {name!r} must declare a `role`: context, fusion or upsample"
        return create_small_model(f"unet_{SMALL_ENCODER}", num_classes, decoder_args={role: name})
    head = _find_head_for_loss(name) if kind == "loss" else name
    return create_small_model(f"unet_{SMALL_ENCODER}", num_classes, head=head)


def _find_head_for_loss(name: str) -> str:
    """Return the wrapper head that declares the wrapper loss `name`, or "plain" for a base loss."""
    plugin = registry.load("loss", name)
    if not (isinstance(plugin, type) and issubclass(plugin, WrapperLoss)):
        return "plain"
    for head in registry.list_plugins("head"):
        if getattr(registry.load("head", head), "loss", None) == name:
            return head
    raise AssertionError(f"no wrapper head declares {name!r} as its `loss`")


def _run_case(case: Case) -> str | None:
    """Run `case`, and return a failure report, or None if it passes."""
    try:
        case.run()
    except Exception as error:
        message = str(error) if isinstance(error, AssertionError | SurgzooError) else repr(error)
        location = _format_error_location(error)
        contract = f"Contract: {case.function.__doc__}"
        return "\n".join([message, location, contract] if location else [message, contract])
    return None


def _format_error_location(error: BaseException) -> str | None:
    """Describe the innermost traceback frame outside surgzoo's core, torch and the standard library."""
    cause_location = _format_error_location(error.__cause__) if error.__cause__ else None
    if cause_location:
        return cause_location
    for frame, line_number in reversed(list(traceback.walk_tb(error.__traceback__))):
        package, _, _ = str(frame.f_globals.get("__name__")).partition(".")
        if package not in _NON_PLUGIN_PACKAGES:
            path = frame.f_code.co_filename
            return f"At {path}:{line_number}: {linecache.getline(path, line_number).strip()}"
    return None
