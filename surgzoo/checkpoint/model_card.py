"""Generates the model card: the README.md in a model directory."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import timm

from surgzoo.checkpoint.architecture_card import CARDS_DIRECTORY, find_valid_card
from surgzoo.checkpoint.card_merge import merge_card
from surgzoo.checkpoint.config import ModelConfig, TrainingRecord
from surgzoo.checkpoint.held_out_scores import HeldOutScores
from surgzoo.checkpoint.licenses import OTHER_LICENSE, combine_licenses, format_license_name
from surgzoo.errors import ConfigError
from surgzoo.hub.client import HUB_PREFIX, LIBRARY_NAME
from surgzoo.hub.weight_files import FileAddress
from surgzoo.utils.text import collapse_whitespace, escape_markdown, format_count

if TYPE_CHECKING:
    from huggingface_hub import EvalResult
    from jinja2 import Template

_TASK = "image-segmentation"
_METRIC_NAMES = {"foreground_iou": "Foreground IoU", "mean_iou": "mIoU", "mean_dice": "Mean Dice"}
_LISTED_SETTINGS = ("loss", "optimizer", "lr", "encoder_lr_scale", "weight_decay", "schedule", "batch_size", "seed")


class _Metric(NamedTuple):
    type: str
    name: str
    value: float
    interval: tuple[float, float] | None = None


class _ClassRow(NamedTuple):
    name: str
    color: str  # RRGGBB
    iou: float | None
    dice: float | None


def render_model_card(
    config: ModelConfig, trained: bool, repo_id: str | None = None, previous_cards: Sequence[bytes] = ()
) -> bytes:
    """Return the content of README.md, including the user edits in `previous_cards`."""
    metadata = _build_metadata(config, repo_id)
    text = _render_text(config, trained, repo_id)
    return merge_card(metadata, text, previous_cards).encode()


def get_model_license(config: ModelConfig) -> str:
    return combine_licenses(source.license for source in config.all_sources)


def _build_metadata(config: ModelConfig, repo_id: str | None) -> dict[str, Any]:
    from huggingface_hub import ModelCardData

    card_data = ModelCardData(
        library_name=LIBRARY_NAME,
        pipeline_tag=_TASK,
        license=get_model_license(config),
        tags=[LIBRARY_NAME, "surgery", "medical", config.decoder],
        base_model=_find_base_model(config),
    )
    if card_data.license == OTHER_LICENSE:
        card_data.license_name = format_license_name(source.license for source in config.all_sources)
    eval_results = _build_eval_results(config.training, config.classes.names) if config.training else []
    if eval_results:
        card_data.model_name = repo_id or config.name
        card_data.eval_results = eval_results
    return card_data.to_dict()


def _build_eval_results(record: TrainingRecord, class_names: Sequence[str]) -> list["EvalResult"]:
    metrics = _list_summary_metrics(record)
    for class_name, iou in zip(class_names, record.ious, strict=False):
        if iou is not None:
            metrics.append(_Metric("iou", f"IoU of {class_name}", iou))
    results = _build_split_results(record.dataset, "validation", metrics, record.caveats)
    if record.test:
        test_metrics = _list_test_metrics(record.test, class_names)
        results += _build_split_results(record.dataset, "test", test_metrics, record.test.caveats)
    return results


def _build_split_results(
    dataset: str | None, split: str, metrics: Sequence[_Metric], caveats: Sequence[str]
) -> list["EvalResult"]:
    from huggingface_hub import EvalResult

    dataset_name = dataset or "Unnamed data"
    dataset_slug = re.sub(r"[^a-z0-9]+", "-", dataset_name.lower()).strip("-") or "unnamed-data"
    # The Hub displays the dataset name next to each score, so the caveats are appended to it.
    display_name = collapse_whitespace(" ".join([f"{dataset_name}, {split} set.", *caveats]))
    return [
        EvalResult(
            task_type=_TASK,
            dataset_type=dataset_slug,
            dataset_name=display_name,
            dataset_split=split,
            metric_type=metric.type,
            metric_name=collapse_whitespace(metric.name),
            metric_value=round(float(metric.value), 4),
        )
        for metric in metrics
    ]


def _find_base_model(config: ModelConfig) -> str | None:
    """Return the Hub id of the encoder's pretrained weights, which `sources` records by timm name or address."""
    for name in (source.name for source in config.sources if source.role == "encoder"):
        if name in timm.list_pretrained():
            return timm.get_pretrained_cfg(name).hf_hub_id
        with suppress(ConfigError):  # a local file, or the weights of a plugin
            return FileAddress.parse(name).repo.id
    return None


def _render_text(config: ModelConfig, trained: bool, repo_id: str | None) -> str:
    test_scores = config.training.test if config.training else None
    return _load_template().render(
        config=config,
        record=config.training,
        trained=trained,
        address=HUB_PREFIX + repo_id if repo_id else "path/to/this/directory",
        class_rows=_list_class_rows(config),
        metrics=_list_summary_metrics(config.training) if config.training else [],
        test_metrics=_list_test_metrics(test_scores, config.classes.names) if test_scores else [],
        setting_names=_LISTED_SETTINGS,
        license_id=get_model_license(config),
        citations=_list_citations(config),
    )


@cache
def _load_template() -> "Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(CARDS_DIRECTORY / "templates"),
        undefined=jinja2.StrictUndefined,
        autoescape=False,  # it escapes for HTML; the template applies `escape_markdown` instead
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["escape_markdown"] = escape_markdown
    environment.filters["format_count"] = format_count
    return environment.get_template("model.md.jinja")


def _list_summary_metrics(record: TrainingRecord) -> list[_Metric]:
    return [
        _Metric(key, _METRIC_NAMES.get(key, key), value) for key, value in record.scores.items() if value is not None
    ]


def _list_test_metrics(test_scores: HeldOutScores, class_names: Sequence[str]) -> list[_Metric]:
    rows = [(key, _METRIC_NAMES.get(key, key), score) for key, score in test_scores.scores.items()]
    rows += [("iou", f"IoU of {name}", score) for name, score in zip(class_names, test_scores.ious, strict=False)]
    return [_Metric(key, name, score.value, score.interval) for key, name, score in rows if score.value is not None]


def _list_class_rows(config: ModelConfig) -> list[_ClassRow]:
    table = config.classes
    ious = config.training.ious[: len(table)] if config.training else ()
    rows = []
    for name, color, iou in zip_longest(table.names, table.colors, ious):
        dice = None if iou is None else 2 * iou / (1 + iou)
        rows.append(_ClassRow(name, bytes(color).hex(), iou, dice))
    return rows


def _list_citations(config: ModelConfig) -> list[str]:
    card = find_valid_card(config.decoder)
    citations = [card.citation if card else None, *(source.credit for source in config.all_sources)]
    return list(dict.fromkeys(filter(None, citations)))
