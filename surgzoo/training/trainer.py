"""The training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from surgzoo.errors import SurgzooError
from surgzoo.runtime import distributed
from surgzoo.runtime.cuda_graphs import GraphedFunction, is_graph_capture_enabled
from surgzoo.runtime.devices import DTYPES
from surgzoo.training.callbacks import Callback, run_callbacks
from surgzoo.training.console import TrainingDisplay
from surgzoo.training.dataloader import BatchLoader
from surgzoo.training.ema import WeightAverage
from surgzoo.training.feature_loader import FeatureLoader
from surgzoo.training.frozen_encoder import FeatureDecoder
from surgzoo.training.optimizers import Optimization
from surgzoo.training.pseudo_labels import PseudoLabels, cache_pseudo_labels
from surgzoo.training.recorder import Recorder, find_best_epoch
from surgzoo.training.repeat_factors import (
    append_unlabelled_factors,
    balance_video_factors,
    compute_repeat_factors,
    scale_repeat_factors,
)
from surgzoo.training.replica import ImageForward, Replica
from surgzoo.training.run import LAST_CHECKPOINT_NAME, HistoryRow, Run, StateDict, TrainingState
from surgzoo.training.samples import SampleCache, TrainingSamples
from surgzoo.training.setup import TrainingSetup
from surgzoo.training.validation import Validator

LOSS_CHECK_INTERVAL = 100  # in batches; reading the loss from an accelerator forces a synchronization

MIN_SAVE_INTERVAL_SECONDS = {"cuda": 30}  # by device type; on a GPU, saving can take longer than an epoch
FROZEN_SAVE_INTERVAL_SECONDS = 60  # so it can with cached features, on any device


class Trainer:
    """Trains, validates and saves one epoch after another, starting after those in `state`."""

    def __init__(
        self, setup: TrainingSetup, run: Run, state: TrainingState | None, callbacks: Sequence[Callback]
    ) -> None:
        settings = setup.settings
        self.setup = setup
        self.settings = settings
        self.model = setup.model
        self.run = run
        self.callbacks = callbacks
        samples = _load_samples(setup)
        repeat_factors = _get_repeat_factors(setup)
        self.loader: BatchLoader
        forward_module: nn.Module
        if setup.is_encoder_always_frozen:
            self.loader = FeatureLoader(samples, setup, repeat_factors)
            forward_module = FeatureDecoder(setup.model, setup.size, settings.feature_crop)
        else:
            self.loader = BatchLoader(samples, settings, setup.device, repeat_factors)
            forward_module = ImageForward(setup.model)
        self.replica = Replica(forward_module, setup.device, compile_model=settings.compile)
        self.validator = Validator(setup) if setup.split.val else None
        self.recorder = Recorder(setup, run)

        is_single_process = distributed.get_world_size() == 1
        use_cuda_graphs = is_graph_capture_enabled(setup.device) and is_single_process and not settings.compile
        self.compute_gradients: Callable[..., Tensor] = self._compute_gradients
        if use_cuda_graphs:
            self.compute_gradients = GraphedFunction(self._compute_gradients, setup.model, setup.loss)
        self.steps_per_epoch = math.ceil(len(self.loader) / settings.accumulate)
        self.optimization = Optimization(
            setup.model, settings, setup.device, self.steps_per_epoch, keep_gradients=use_cuda_graphs
        )
        self.ema = WeightAverage(setup.model, settings.ema)
        self.backbone_parameters = [
            parameter for parameter in setup.model.encoder.backbone.parameters() if parameter.requires_grad
        ]
        self.frozen_norms = [
            module
            for name, module in setup.model.named_modules()
            if hasattr(module, "running_mean") and f"{name}.weight" in setup.frozen_parameters
        ]

        self.history: list[HistoryRow] = []
        # A copy of the best epoch's weights, while that epoch falls between two saves.
        self.unpublished_best: StateDict | None = None
        if state and state["history"]:
            self.history = state["history"]
            self.unpublished_best = state["unpublished_best"]
            self.optimization.load_state_dict(state["optimization"])
            self.ema.load_state_dict(state.get("ema", {}))
        self.last_saved_epoch = len(self.history)
        self.next_save_time = -math.inf

    def fit(self) -> None:
        """Train until the last epoch or early stopping."""
        if self.history and distributed.is_main_process():
            self._publish_outputs()  # the previous process may have died between saving the state and publishing it
        display = TrainingDisplay(self.setup, self.history, len(self.loader))
        display.print_header()
        if isinstance(self.loader, FeatureLoader) and not self._is_finished():
            self.loader.cache_features()
            if self.validator:
                self.validator.cache_features()
            self._schedule_next_save()
        with display:
            while not self._is_finished():
                self.history.append(self._run_epoch(len(self.history) + 1, display))
                distributed.run_on_main_process(self._record_epoch)
                display.print_epoch()
                if self.callbacks and distributed.is_main_process():
                    with self.ema.use_averages():  # a callback may use the instance, which then equals the checkpoint
                        run_callbacks(self.callbacks, self.history[-1])
            display.print_summary(self.run)

    def _run_epoch(self, epoch: int, display: TrainingDisplay) -> HistoryRow:
        start_time = time.perf_counter()
        training_metrics = self._train_epoch(epoch, display)
        with self.ema.use_averages():
            self.replica.broadcast_buffers()
            validation_metrics = self.validator.compute_metrics() if self.validator else {}
        row = {
            "epoch": epoch,
            **training_metrics,
            **validation_metrics,
            "seconds": round(time.perf_counter() - start_time, 2),
            "caveats": " ".join(self.setup.caveats),
        }
        self._require_finite(epoch, validation_metrics.get("val_loss", 0), *self.model.state_dict().values())
        return cast("HistoryRow", row)

    def _train_epoch(self, epoch: int, display: TrainingDisplay) -> dict[str, float]:
        """Train for one epoch, and return the last learning rate and the mean loss."""
        settings = self.settings
        device = self.setup.device
        batch_count = len(self.loader)
        # Reseeding every epoch gives a resumed run the same random numbers as an uninterrupted one.
        seed_sequence = np.random.SeedSequence([settings.seed, epoch, distributed.get_rank()])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        self._set_training_mode(freeze_encoder=self.setup.is_encoder_frozen(epoch))
        self.replica.update_ddp_wrapper()
        self.ema.track_trainable()

        loss_sum = torch.zeros((), device=device)
        for batch_index, (masks, *inputs) in enumerate(self._iterate_batches(epoch)):
            step_index, accumulation_index = divmod(batch_index, settings.accumulate)
            batches_in_step = min(settings.accumulate, batch_count - step_index * settings.accumulate)
            completes_step = accumulation_index == batches_in_step - 1
            # DDP averages over processes, whose shards of a batch may differ in size.
            shard_fraction = len(masks) / self.loader.get_batch_size(batch_index)
            loss_weight = torch.full((), shard_fraction * distributed.get_world_size() / batches_in_step, device=device)
            with self.replica.accumulate_gradients(synchronize=completes_step):
                loss = self.compute_gradients(loss_weight, masks, *inputs)
            if completes_step:
                global_step = (epoch - 1) * self.steps_per_epoch + step_index
                learning_rate = self.optimization.step(global_step)
                self.ema.update(global_step)

            loss_sum.add_(loss, alpha=shard_fraction)
            if device.type == "cpu" or batch_index % LOSS_CHECK_INTERVAL == 0:
                mean_loss = distributed.all_reduce_sum(loss_sum).item() / (batch_index + 1)
                self._require_finite(epoch, mean_loss)
            display.advance_progress(mean_loss)

        return {"lr": learning_rate, "train_loss": distributed.all_reduce_sum(loss_sum).item() / batch_count}

    def _iterate_batches(self, epoch: int) -> Iterator[Sequence[Tensor]]:
        """Iterate over the masks of each batch followed by its inputs, on the device."""
        if isinstance(self.loader, FeatureLoader):
            yield from self.loader.iterate_features(epoch)
        else:
            for frames, masks in self.loader.iterate_epoch(epoch):
                yield masks.to(self.setup.device, non_blocking=True), self.model.normalize(frames)

    def _compute_gradients(self, loss_weight: Tensor, masks: Tensor, *inputs: Tensor) -> Tensor:
        """Run the forward and the backward pass, and return the unweighted loss."""
        precision = self.settings.precision
        with torch.autocast(masks.device.type, DTYPES[precision], enabled=precision != "fp32"):
            outputs, target = self.replica.compute_outputs(masks, *inputs)
        # The float32 copies stay unnamed, so that they are freed before the backward pass.
        loss = self.setup.loss({name: output.float() for name, output in outputs.items()}, target.long())
        self.optimization.backward(loss * loss_weight)
        return loss.detach()

    def _set_training_mode(self, freeze_encoder: bool) -> None:
        self.model.train()
        self.model.encoder.backbone.train(not freeze_encoder)  # also freezes the BatchNorm statistics
        for parameter in self.backbone_parameters:
            parameter.requires_grad_(not freeze_encoder)
        for norm in self.frozen_norms:
            norm.eval()

    def _require_finite(self, epoch: int, *values: float | Tensor) -> None:
        if all(torch.as_tensor(value).isfinite().all() for value in values):
            return
        message = (
            f"The loss became NaN or infinite in epoch {epoch}: training diverged. Start a new run with a lower "
            f"learning rate (it was `lr={self.settings.lr:g}`), with gradient clipping (`clip_norm=1`) or without "
            'mixed precision (`precision="fp32"`).'
        )
        if self.last_saved_epoch:
            message += f" The checkpoint of epoch {self.last_saved_epoch} is in {self.run / LAST_CHECKPOINT_NAME}."
        raise SurgzooError(message)

    def _count_epochs_since_best(self) -> int:
        if not self.history:
            return 0
        return len(self.history) - find_best_epoch(self.history, self.settings.monitor)["epoch"]

    def _is_finished(self) -> bool:
        if len(self.history) >= self.settings.epochs:
            return True
        patience = self.settings.patience
        return patience is not None and self._count_epochs_since_best() >= patience

    def _record_epoch(self) -> None:
        """Log the latest epoch, and save it unless the previous save is too recent and no callback follows."""
        self.recorder.log_epoch(self.history[-1])
        is_best = self._count_epochs_since_best() == 0
        if is_best:
            self.unpublished_best = None
        if self.callbacks or self._is_finished() or time.monotonic() >= self.next_save_time:
            self._save_state()
            self._publish_outputs()
            self.last_saved_epoch = len(self.history)
            self._schedule_next_save()
        elif is_best:
            with self.ema.use_averages():
                self.unpublished_best = {name: tensor.clone() for name, tensor in self.model.state_dict().items()}

    def _schedule_next_save(self) -> None:
        interval = MIN_SAVE_INTERVAL_SECONDS.get(self.setup.device.type, 0)
        if self.setup.is_encoder_always_frozen:
            interval = FROZEN_SAVE_INTERVAL_SECONDS
        self.next_save_time = time.monotonic() + interval

    def _publish_outputs(self) -> None:
        with self.ema.use_averages():
            self.recorder.publish_outputs(self.history, self.unpublished_best)
        self.unpublished_best = None

    def _save_state(self) -> None:
        state = self.setup.create_state()
        state["ema"] = self.ema.state_dict()
        state["unpublished_best"] = self.unpublished_best
        state["optimization"] = self.optimization.state_dict()
        state["history"] = self.history
        self.run.write_state(state)


def _load_samples(setup: TrainingSetup) -> TrainingSamples:
    labelled = SampleCache(setup.dataset, setup.split.train, setup.size)
    if not setup.distillation:
        return TrainingSamples(labelled)
    distillation = setup.distillation
    paths = cache_pseudo_labels(distillation.teacher, distillation.unlabelled.frames, setup.model.config)
    return TrainingSamples(labelled, PseudoLabels(paths, setup.settings.teacher_temperature))


def _get_repeat_factors(setup: TrainingSetup) -> np.ndarray:
    """Return the mean number of copies of each training frame in an epoch."""
    settings = setup.settings
    frames = setup.split.train
    repeat_factors = compute_repeat_factors(setup.dataset.count_pixels(frames), settings.repeat_threshold)
    if settings.balance_videos:
        repeat_factors = balance_video_factors(repeat_factors, [frame.video for frame in frames])
    if setup.distillation:
        unlabelled_count = len(setup.distillation.unlabelled.frames)
        repeat_factors = append_unlabelled_factors(repeat_factors, unlabelled_count, settings.unlabelled_fraction)
    return scale_repeat_factors(settings.epoch_repeats * repeat_factors, settings.min_epoch_size)
