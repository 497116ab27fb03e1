"""The exhaustive sweeps: `python -m surgzoo.testing [contracts] [combinations] [encoders] [exports]`."""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import click
import timm

from surgzoo import registry
from surgzoo.errors import SurgzooError
from surgzoo.model import Model, create
from surgzoo.nn import UDecoder, WrapperHead
from surgzoo.registry import list_plugins
from surgzoo.testing import cases, checks
from surgzoo.testing.contracts import SMALL_ENCODER, create_small_model
from surgzoo.utils.text import get_first_line

SWEEP_NAMES = ("contracts", "combinations", "encoders", "exports")
MIN_PASS_FRACTION = 0.95  # limits how many models may be unsupported
EXPORTED_TIMM_ENCODERS = ("vgg11", "test_convnext", "test_efficientnet", "test_vit")

# The size tags in timm's model names, smallest first.
_SIZE_TAGS = (
    "test", "zepto", "atto", "femto", "pico", "xxs", "nano", "xs", "tiny", "ti", "b0", "t", "small", "s", "base", "b",
)  # fmt: skip


class SweepCase(NamedTuple):
    name: str
    run: Callable[[], None]


class UnsupportedModelError(Exception):
    """`create` rejected the model with an explanation, which the sweep does not count as a failure."""


def iter_contract_cases() -> Iterator[SweepCase]:
    """Yield the contract tests of every installed plugin."""
    for case in cases():
        yield SweepCase(str(case), case.run)


def iter_combination_cases() -> Iterator[SweepCase]:
    """Yield every decoder with every head, and with all wrapper heads stacked."""
    heads = list_plugins("head")
    stacked_heads = "+".join(_list_subclass_plugins("head", WrapperHead))
    for decoder, head in itertools.product(list_plugins("decoder"), [*heads, stacked_heads]):
        build_model = partial(create_small_model, f"{decoder}_{SMALL_ENCODER}", head=head)
        yield SweepCase(f"{decoder} with {head}", partial(checks.check_gradients, build_model))


def iter_encoder_cases(decoders: Sequence[str]) -> Iterator[SweepCase]:
    """Yield each of `decoders` with a small encoder of each timm family."""
    for family in timm.list_modules():
        encoders = timm.list_models(module=family)
        if not encoders:
            continue
        encoder = min(encoders, key=_get_size_sort_key)
        for decoder in decoders:
            model_name = f"{decoder}_{encoder}"
            build_model = partial(_create_supported_model, model_name)
            yield SweepCase(model_name, partial(checks.check_gradients, build_model))


def iter_export_cases() -> Iterator[SweepCase]:
    """Yield an ONNX export with a dynamic size of every decoder, every block and each type of encoder."""
    for decoder in list_plugins("decoder"):
        yield _create_export_case(decoder, f"{decoder}_{SMALL_ENCODER}")
        yield _create_export_case(
            f"{decoder} with blocks", f"{decoder}_{SMALL_ENCODER}", decoder_args=checks.EXAMPLE_BLOCKS
        )
    for block in list_plugins("block"):
        decoder_args = {registry.load("block", block).role: block}
        yield _create_export_case(block, f"unet_{SMALL_ENCODER}", decoder_args=decoder_args, head="superlabel")
    module_encoders = [name for name in list_plugins("encoder") if "." not in name]  # the others are timm models
    for encoder in (*module_encoders, *EXPORTED_TIMM_ENCODERS):
        yield _create_export_case(encoder, f"unet_{encoder}")


def _create_export_case(case_name: str, model_name: str, **options: Any) -> SweepCase:
    build_model = partial(create_small_model, model_name, **options)
    return SweepCase(case_name, partial(checks.check_onnx_export, build_model))


def _list_subclass_plugins(kind: str, base_class: type) -> list[str]:
    return [name for name in list_plugins(kind) if issubclass(registry.load(kind, name), base_class)]


def _get_size_sort_key(encoder: str) -> tuple[int, int, list[int]]:
    """Estimate a model's size from its name: by size tag, then by length, then by the numbers in it."""
    tokens = re.split(r"[_\d]+", encoder) + encoder.split("_")
    tag_index = next((index for index, tag in enumerate(_SIZE_TAGS) if tag in tokens), len(_SIZE_TAGS))
    numbers = [int(digits) for digits in re.findall(r"\d+", encoder)]
    return tag_index, len(encoder), numbers


def _create_supported_model(name: str, num_classes: int) -> Model:
    try:
        return create(name, num_classes=num_classes)
    except SurgzooError as error:
        raise UnsupportedModelError(str(error)) from error


def run_sweep(name: str, sweep_cases: Iterator[SweepCase]) -> bool:
    """Run `sweep_cases`, print those that do not pass and a summary, and return whether the sweep passed."""
    outcome_counts = Counter[str]()
    for case in sweep_cases:
        try:
            case.run()
            outcome = "passed"
        except Exception as error:
            outcome = "unsupported" if isinstance(error, UnsupportedModelError) else "failed"
            click.echo(f"{outcome} {case.name}: {get_first_line(error)}")
        outcome_counts[outcome] += 1
    summary = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items())
    click.echo(f"{name}: {summary}")
    return not outcome_counts["failed"] and outcome_counts["passed"] >= MIN_PASS_FRACTION * outcome_counts.total()


@click.command()
@click.argument("sweep_names", nargs=-1, type=click.Choice(SWEEP_NAMES))
@click.option("--decoder", "decoders", multiple=True, help="A decoder for the encoders sweep. Default: every UDecoder.")
def main(sweep_names: tuple[str, ...], decoders: tuple[str, ...]) -> None:
    """Run the named sweeps, or all of them.

    An encoder that `create` rejects with an explanation is counted as unsupported. Any other error is a failure.
    """
    sweep_names = sweep_names or SWEEP_NAMES
    if decoders and "encoders" not in sweep_names:
        raise click.UsageError("--decoder applies only to the encoders sweep.")
    cases_by_sweep = {
        "contracts": iter_contract_cases(),
        "combinations": iter_combination_cases(),
        "encoders": iter_encoder_cases(decoders or _list_subclass_plugins("decoder", UDecoder)),
        "exports": iter_export_cases(),
    }
    results = [run_sweep(name, cases_by_sweep[name]) for name in sweep_names]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
