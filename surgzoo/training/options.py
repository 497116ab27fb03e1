"""The keyword arguments of `train`, as editors and type checkers see them. `Settings` validates their values."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from surgzoo.runtime.devices import Precision
from surgzoo.utils.files import PathLike

Initialization = Literal["default", "he"]
AugmentationBackend = Literal["auto", "albumentations", "torch"]
OptimizerName = Literal["muon", "adamw", "adam", "sgd"]
ScheduleName = Literal["cosine", "step", "constant"]
MonitoredMetric = Literal["foreground_iou", "val_loss"]


class TrainingOptions(TypedDict, total=False):
    """The settings of `train`. The stated defaults are those of the `default` recipe.

    Attributes:
        recipe: The named set of hyperparameters that the other settings override. Default: `"few_shot"` for the
            `probe` decoder, and otherwise `"default"`.
        task: The task of a public dataset. Default: the dataset's default task.
        keep: The classes or groups to keep. All others become background.
        merge: The name of each new class, and the classes or groups that it replaces.
        ignore: The classes or groups that the loss and the metrics exclude.
        split: `"auto"` (the default), `"patient"`, `"video"`, `"random"`, `"mini-data"`, `"all"`, or the path of an
            earlier run or its `split.json`. `"random"` and `"mini-data"` put frames of one video in both sets (data
            leakage). `"all"` trains on every frame that is not a test frame, without validation. With a run, its
            validation and test frames are kept, and the new videos of a dataset that has grown are trained on.
        split_seed: The random seed of the split. Default: 0.
        val_fraction: The fraction of the data to validate on, from 0.01 to 0.99. Default: 0.2.
        fold: The zero-based cross-validation fold to validate on. Default: no cross-validation.
        folds: The number of cross-validation folds. Requires `fold`. Default: 5.
        pretrained: Whether to download pretrained encoder weights. Default: True.
        weights_tag: The timm tag of the encoder weights, such as `"tv_in1k"`. Default: timm's default.
        encoder_weights: A safetensors or torch file, or `"hf-hub:ORG/NAME[/FILE]"`, to load the encoder from in place
            of its pretrained weights. A resumed run does not need it.
        init: `"he"` (the default) applies He initialization to new convolutions that have no BatchNorm.
            `"default"` keeps each layer's own initialization.
        head: The segmentation head. Wrappers stack with `+`. Default: the decoder's own.
        decoder_args: The decoder's options.
        encoder_args: The encoder's options.
        head_args: The head's options.
        size: The input resolution, as `(height, width)` or `"HxW"`. Default: a saved model's own, or else the median
            frame size, scaled down to about 512x512 pixels (480x480 for `probe`) and rounded to multiples of 32.
        mean: The per-channel mean that normalizes RGB values in [0, 1]. Default: the encoder's.
        std: The per-channel standard deviation that normalizes RGB values in [0, 1]. Default: the encoder's.
        augment: The data augmentation, as `{transform: {parameter: value}}`. It replaces the recipe's, and None
            disables it.
        augment_with: `"albumentations"` augments each sample on the CPU, and `"torch"` each batch on the device.
            Default: `"auto"`, which is `"torch"` on CUDA.
        repeat_threshold: The threshold of repeat-factor sampling, such as 0.15. The frames that contain a class which
            occurs in a smaller fraction of the training frames are repeated, so an epoch gets longer. Default: off.
        balance_videos: Whether to sample each frame in proportion to the inverse square root of its video's frame
            count. An epoch keeps its length. Default: False.
        feature_views: The number of augmented views per frame whose features are cached, if the encoder is frozen in
            every epoch. None augments and encodes the frames again in each epoch. Default: 4.
        feature_crop: The height and width of the random crop of each sample's features, as a fraction, if the encoder
            is frozen in every epoch. Default: no crop.
        unlabelled: One or more images, videos or directories, on which the model learns from `teacher`. Frames of the
            validation and test videos are left out.
        teacher: A saved model or an `.onnx` file, or a list of them whose probabilities are averaged. Its predictions
            on `unlabelled` are computed once and cached.
        teacher_temperature: The softmax temperature of the teacher. Below 1 it sharpens. Default: 0.3.
        unlabelled_count: The number of frames to take from the videos of `unlabelled`. Default: 2,000.
        unlabelled_fraction: The maximum fraction of an epoch's samples that are unlabelled. An epoch has every
            unlabelled frame, and repeats the labelled ones as needed. Default: 0.75.
        loss: The loss function, or a weighted sum such as `"ce_dice+0.25*lovasz"`. Default: the decoder's own.
        loss_args: The loss function's options.
        balance_classes: Whether to weight cross entropy by the inverse square root of each class's pixel frequency,
            and initialize the classifier's bias to match. Default: True.
        epochs: The maximum number of epochs. Default: 30.
        epoch_repeats: The number of passes over the training set in each epoch, before its validation. Default: 1.
        min_epoch_size: The minimum number of samples per epoch. A smaller training set is repeated. Default: none.
        batch_size: The number of frames per batch, summed over all processes. Default: 8.
        accumulate: The number of batches per optimizer step (gradient accumulation). Default: 1.
        optimizer: `"muon"` (the default), `"adamw"`, `"adam"` or `"sgd"`.
        lr: The peak learning rate of the decoder and the head. Default: 4e-3.
        encoder_lr_scale: The encoder's learning rate as a multiple of `lr`. Default: 0.5 for a pretrained encoder with
            BatchNorm, 0.05 for one without, and 1 for training from scratch.
        layer_decay: The layer-wise learning rate decay, such as 0.8: the learning rate of each encoder layer as a
            multiple of the next layer's. Default: off.
        momentum: The momentum of SGD and Muon, and the first beta of Adam and AdamW. Default: 0.9.
        weight_decay: The weight decay. Default: 0.01.
        schedule: The learning rate schedule: `"cosine"` (the default), `"step"` or `"constant"`.
        warmup: The fraction of optimizer steps during which the learning rate rises linearly. Default: 0.05.
        decay: The factor by which the `"step"` schedule multiplies the learning rate. Default: 0.8.
        decay_every: The number of epochs between two decays of the `"step"` schedule. Default: 1.
        clip_norm: The maximum L2 norm of the gradient. Default: no clipping.
        clip_value: The maximum absolute value of each gradient element. Default: no clipping.
        freeze_encoder: The number of initial epochs during which the encoder is frozen, BatchNorm statistics included,
            or `"always"`. If that covers every epoch, its features are computed once and cached. An encoder for which
            no pretrained weights exist is never frozen. Default: 0.
        ema: The decay per optimizer step of an exponential moving average of the weights, such as 0.996. Validation
            and the checkpoints use the average. Default: off.
        monitor: The validation metric that selects the best checkpoint: `"foreground_iou"` (the default) or
            `"val_loss"`.
        patience: The number of epochs without improvement in `monitor` before early stopping. Default: no early
            stopping.
        seed: The random seed of the initial weights, the sample order and the augmentation. Default: 0.
        device: `"cpu"`, `"cuda"`, `"cuda:N"` or `"mps"`. Default: `"auto"`, which prefers CUDA, then MPS.
        precision: `"fp32"`, or `"bf16"` or `"fp16"` for mixed precision. Validation always runs in float32.
            Default: `"auto"`, which is mixed precision on hardware that supports it natively.
        workers: The number of data loader processes for albumentations. Default: up to 8 on CUDA, and otherwise 0.
        compile: Whether to compile the training forward pass with `torch.compile`. Default: False.
        tensorboard: Whether to write TensorBoard events to `tensorboard/` in the run directory. Default: False.
    """

    recipe: str

    task: str | None
    keep: str | list[str] | None
    merge: Mapping[str, str | list[str]] | None
    ignore: str | list[str] | None
    split: PathLike
    split_seed: int
    val_fraction: float
    fold: int | None
    folds: int | None

    pretrained: bool
    weights_tag: str | None
    encoder_weights: PathLike | None
    init: Initialization
    head: str | None
    decoder_args: Mapping[str, Any]
    encoder_args: Mapping[str, Any]
    head_args: Mapping[str, Any]
    size: Sequence[int] | str | None
    mean: Sequence[float] | None
    std: Sequence[float] | None

    augment: Mapping[str, Any] | None
    augment_with: AugmentationBackend
    repeat_threshold: float | None
    balance_videos: bool
    feature_views: int | None
    feature_crop: float | None

    unlabelled: PathLike | Sequence[PathLike] | None
    teacher: PathLike | Sequence[PathLike] | None
    teacher_temperature: float
    unlabelled_count: int | None
    unlabelled_fraction: float

    loss: str | None
    loss_args: Mapping[str, Any]
    balance_classes: bool

    epochs: int
    epoch_repeats: int
    min_epoch_size: int | None
    batch_size: int
    accumulate: int
    optimizer: OptimizerName
    lr: float
    encoder_lr_scale: float | None
    layer_decay: float | None
    momentum: float
    weight_decay: float
    schedule: ScheduleName
    warmup: float
    decay: float
    decay_every: int
    clip_norm: float | None
    clip_value: float | None
    freeze_encoder: int | Literal["always"]
    ema: float | None
    monitor: MonitoredMetric
    patience: int | None

    seed: int
    device: str
    precision: Precision
    workers: int | None
    compile: bool
    tensorboard: bool
