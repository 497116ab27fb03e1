"""Builds the dataset, the split, the model and the loss of a run from its settings."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from surgzoo import schema
from surgzoo.checkpoint.config import ModelConfig
from surgzoo.checkpoint.provenance import SYNTHETIC_DATA_CAVEAT
from surgzoo.data import Dataset
from surgzoo.data.fingerprint import compute_fingerprint
from surgzoo.data.partial_labels import PartialLabels
from surgzoo.data.report import DataReport, summarize_validation
from surgzoo.data.resolution import NO_HINTS, ResolutionHints, raise_if_invalid
from surgzoo.data.sources import format_sources
from surgzoo.data.splits import Split
from surgzoo.data.validation import validate_dataset, validate_split
from surgzoo.errors import ConfigError, DatasetError, format_unused_setting
from surgzoo.evaluation.predictors import list_caveats
from surgzoo.model import Model, create_loss
from surgzoo.model.checksums import Checksums, compute_checksums
from surgzoo.model.losses import accepts_class_weights, check_loss_name
from surgzoo.runtime.devices import select_device
from surgzoo.training.automatic_settings import has_pretrained_encoder, resolve_automatic_settings
from surgzoo.training.class_alignment import align_to_instance, align_to_run, align_to_saved_model
from surgzoo.training.distillation import Distillation, prepare_distillation
from surgzoo.training.fine_tuning_split import avoid_training_videos
from surgzoo.training.initial_model import (
    create_initial_model,
    initialize_new_modules,
    read_saved_config,
    record_training_data,
    validate_model_settings,
)
from surgzoo.training.marginal_loss import MarginalLoss
from surgzoo.training.resuming import require_same_data, require_same_distillation
from surgzoo.training.run import STATE_VERSION, StateDict, TrainingState
from surgzoo.training.settings import Settings
from surgzoo.training.snapshot import ModelSnapshot
from surgzoo.training.unused_settings import NO_VALIDATION_CAUSE, require_effective_settings

MIN_CLASS_FREQUENCY = 1e-4  # bounds the class weights, so that a few pixels cannot dominate the loss


@dataclass(frozen=True, kw_only=True)
class TrainingSetup:
    """The inputs of the training loop.

    Attributes:
        settings: The settings, with every automatic value resolved.
        device: The device of `model` and `loss`.
        dataset: The dataset, with the model's class ids.
        split: The training, validation and test frames.
        model: The model, with its initial or restored weights.
        loss: The loss on all of the head's outputs.
        caveats: The limitations of every validation score of this run.
        data_report: The result of validating the dataset.
        fingerprint: The hash of the dataset's frames, masks and classes.
        ignores_255: Whether the mask value 255 is ignored, before `keep`, `merge` and `ignore` are applied.
        class_ids: The model's id for each class of the dataset as it was read, unless the head is built for it.
        frozen_parameters: The names of the parameters that were frozen in a `Model` instance.
        distillation: The teacher and the unlabelled frames, if there are any.
    """

    settings: Settings
    device: torch.device
    dataset: Dataset
    split: Split
    model: Model
    loss: nn.Module
    caveats: list[str]
    data_report: DataReport
    fingerprint: str
    ignores_255: bool
    class_ids: list[int] | None
    frozen_parameters: list[str]
    distillation: Distillation | None

    @property
    def size(self) -> tuple[int, int]:
        """The input height and width."""
        assert self.settings.size
        return self.settings.size

    @property
    def is_encoder_always_frozen(self) -> bool:
        return self.is_encoder_frozen(self.settings.epochs)

    @property
    def extraction_batch_size(self) -> int:
        """The number of frames whose features are computed together. On a CPU, a larger batch is slower."""
        return 1 if self.device.type == "cpu" else self.settings.batch_size

    def is_encoder_frozen(self, epoch: int) -> bool:
        """Return whether the encoder is frozen in `epoch`. One for which no pretrained weights exist never is."""
        settings = self.settings
        return settings.has_encoder_weights(self.model.encoder.has_weights) and settings.is_encoder_frozen(epoch)

    @cached_property
    def frozen_encoder_checksums(self) -> Checksums:
        """The checksums of a backbone that is frozen in every epoch."""
        return compute_checksums(self.model.encoder.backbone.state_dict())

    @property
    def base_loss(self) -> nn.Module:
        """The loss on the main logits, without the terms of auxiliary outputs."""
        return self.loss.get_submodule("base")

    def create_state(self) -> TrainingState:
        """Return a state with the model's current weights, and without any epoch."""
        return TrainingState(
            format_version=STATE_VERSION,
            config=asdict(replace(self.model.config, training=None)),
            model=self.model.state_dict(),
            unpublished_best=None,
            optimization={},
            history=[],
            split=self.split.to_json(),
            data=self.fingerprint,
            ignores_255=self.ignores_255,
            class_ids=self.class_ids,
            frozen_parameters=self.frozen_parameters,
            distillation=self.distillation.fingerprint if self.distillation else None,
        )


def prepare_training(
    settings: Settings, state: TrainingState | None, snapshot: ModelSnapshot | None = None
) -> TrainingSetup:
    """Build the setup of a new run, or restore it from `state` without downloading or reading the initial weights.

    `snapshot` is that of a `Model` instance, which takes the place of `settings.model`.
    """
    if not (settings.model or state or snapshot):
        raise ConfigError("Training needs a model, such as unet_resnet18. Pass it as an argument or in `config=`.")
    if not settings.data:
        raise ConfigError("Training needs a dataset. Pass `data=`, or name it in `config=`.")
    device = select_device(settings.device)
    resumed_config = schema.parse(ModelConfig, state["config"], "The run's state.pt") if state else None
    frozen_parameters = snapshot.frozen_parameters if snapshot else []
    if state and resumed_config:
        frozen_parameters = state.get("frozen_parameters", [])
        if snapshot:
            snapshot.check_resumable(resumed_config, frozen_parameters)
    else:
        _check_new_run(settings, snapshot)

    hints = NO_HINTS
    if state and resumed_config:
        hints = ResolutionHints(
            is_resuming=True, resumed_table=resumed_config.classes, ignores_255=state["ignores_255"]
        )
    validation = validate_dataset(settings.data, settings, hints=hints)
    dataset = raise_if_invalid(settings.data, validation.dataset, validation.problems)
    fingerprint = compute_fingerprint(dataset)
    ignores_255 = 255 in (validation.unmapped_dataset or dataset).table.ignore

    initial_config = None  # of the model that a new run fine-tunes
    if state and resumed_config:
        require_same_data(dataset, state, resumed_config, format_sources(settings.data))
        dataset, class_ids = align_to_run(dataset, resumed_config.classes, state.get("class_ids"))
    elif snapshot:
        initial_config = snapshot.config
        dataset, class_ids = align_to_instance(dataset, initial_config.classes)
    elif settings.has_saved_model():
        initial_config = read_saved_config(str(settings.model))
        dataset, class_ids = align_to_saved_model(dataset, initial_config.classes)
    else:
        class_ids = None

    split = Split.from_json(state["split"], dataset.frames) if state else validation.split
    if not split:
        raise DatasetError(validation.split_error)
    if initial_config and initial_config.provenance:
        split = avoid_training_videos(split, dataset, settings, initial_config.provenance)
        if split is not validation.split:
            validation = validate_split(dataset, split)
            raise_if_invalid(settings.data, dataset, validation.problems)
    pixel_counts = dataset.count_pixels(split.train)
    if not state:
        require_effective_settings(settings, pixel_counts, snapshot, has_validation=bool(split.val))
    elif settings.patience and not split.val:  # it may be set on resume
        raise ConfigError(format_unused_setting("patience", settings.patience, NO_VALIDATION_CAUSE))
    if not split.val:
        settings = replace(settings, patience=None)  # the recipe's
    class_frequencies = _compute_class_frequencies(pixel_counts)
    distillation = prepare_distillation(settings, dataset, split) if settings.unlabelled else None
    if state:
        require_same_distillation(distillation, state)

    torch.manual_seed(settings.seed)
    if state and resumed_config:
        model = _restore_model(resumed_config, state["model"], snapshot)
    elif snapshot:
        model = _restore_model(snapshot.config, snapshot.weights, snapshot)
        initialize_new_modules(model, snapshot.untrained_modules, settings, class_frequencies)
    else:
        keep_head = bool(class_ids)
        model = create_initial_model(
            str(settings.model), settings, dataset.table, class_frequencies, keep_head=keep_head
        )
    if not state:
        record_training_data(model, settings, dataset, split)
        if distillation:
            model.config = distillation.record_sources(model.config)
    settings = resolve_automatic_settings(settings, model, device)
    _freeze_parameters(model, settings, frozen_parameters)
    loss = _create_training_loss(settings, model, class_frequencies)
    partial_labels = PartialLabels(dataset)
    if partial_labels.candidate_sets:
        loss = MarginalLoss(loss, partial_labels)
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    return TrainingSetup(
        settings=settings,
        device=device,
        dataset=dataset,
        split=split,
        model=model,
        loss=loss.to(device),
        caveats=_list_validation_caveats(model, dataset, split),
        data_report=summarize_validation(replace(validation, dataset=dataset, split=split)),
        fingerprint=fingerprint,
        ignores_255=ignores_255,
        class_ids=class_ids,
        frozen_parameters=frozen_parameters,
        distillation=distillation,
    )


def _check_new_run(settings: Settings, snapshot: ModelSnapshot | None) -> None:
    """Raise for an invalid setting that can be detected before any data is read."""
    if snapshot:
        snapshot.check_settings(vars(settings))
    require_effective_settings(settings, snapshot=snapshot)
    if settings.model:
        validate_model_settings(settings.model, settings)
    elif settings.loss:
        check_loss_name(settings.loss)


def _restore_model(config: ModelConfig, weights: StateDict, snapshot: ModelSnapshot | None) -> Model:
    """Return the instance to train in place, or else a new model, with `config` and `weights`."""
    model = Model(config)  # also for an instance, whose initialization then draws the same numbers as that of a name
    if snapshot and snapshot.instance:
        model = snapshot.instance
    model.config = config
    model.load_state_dict(weights)
    return model


def _freeze_parameters(model: Model, settings: Settings, names: list[str]) -> None:
    for name in names:
        model.get_parameter(name).requires_grad_(False)
    if has_pretrained_encoder(settings, model):
        model.encoder.freeze_embeddings()
    trainable_parameters = {parameter for parameter in model.parameters() if parameter.requires_grad}
    if settings.freeze_encoder and trainable_parameters.issubset(model.encoder.backbone.parameters()):
        raise ConfigError(
            f"`freeze_encoder={settings.freeze_encoder}` leaves nothing to train, since the decoder and the head have "
            "requires_grad=False. Unfreeze one of them, or pass `freeze_encoder=0`."
        )


def _list_validation_caveats(model: Model, dataset: Dataset, split: Split) -> list[str]:
    if not split.val:
        return []
    caveats = list_caveats(model.config, split.val, dataset)
    return [SYNTHETIC_DATA_CAVEAT, *caveats] if dataset.listing.synthetic else caveats


def _compute_class_frequencies(pixel_counts: np.ndarray) -> Tensor:
    """Return each class's fraction of the labeled training pixels."""
    class_counts = pixel_counts.sum(0)[:-1]  # the last column counts ignored pixels
    return torch.from_numpy(class_counts / class_counts.sum()).float().clamp(min=MIN_CLASS_FREQUENCY)


def _create_training_loss(settings: Settings, model: Model, class_frequencies: Tensor) -> nn.Module:
    is_weighted = settings.balance_classes and accepts_class_weights(str(settings.loss))
    default_args: dict[str, Any] = {"class_weights": class_frequencies**-0.5} if is_weighted else {}
    return create_loss(settings.loss, model, **default_args | settings.loss_args)
