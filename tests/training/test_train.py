"""`train`, end to end."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import surgzoo
from support.builders import (
    DEVICES,
    TINY_SETTINGS,
    create_scene,
    create_trained_model,
    have_same_weights,
    save_image,
    write_dataset,
)
from surgzoo import SurgzooError
from surgzoo.data import open_dataset
from surgzoo.training import HistoryRow
from surgzoo.training.optimizers import Optimization
from surgzoo.training.validation import Validator


@pytest.fixture
def train_model(frames, tmp_path):
    def train(run_name="run", **settings):
        return surgzoo.train(out=tmp_path / run_name, **TINY_SETTINGS | {"data": frames} | settings)

    return train


def create_initial_weights():
    torch.manual_seed(0)
    return surgzoo.create(
        TINY_SETTINGS["model"], num_classes=3, decoder_args=TINY_SETTINGS["decoder_args"]
    ).state_dict()


def test_train_converges_and_writes_the_run_directory(run):
    entry_names = {path.name for path in run.path.iterdir()} - {".lock"}
    assert entry_names == {
        "model",
        "last",
        "history.csv",
        "settings.yaml",
        "split.json",
        "state.pt",
        "curves.png",
        "samples.png",
    }
    scores = [row["foreground_iou"] for row in run.history]
    assert len(scores) == 10
    assert max(scores) > 0.7
    assert surgzoo.load(run).config.training.epoch == scores.index(max(scores)) + 1
    assert surgzoo.load(run / "last").config.training.epoch == 10
    for name in ("curves.png", "samples.png"):
        assert np.array(Image.open(run / name)).std() > 10


def test_history_rows_have_the_declared_keys(run):
    class_keys = {"iou_background", "iou_class_10", "iou_class_20"}
    assert run.history[0].keys() == HistoryRow.__annotations__.keys() | class_keys


@pytest.mark.slow
def test_saved_settings_reproduce_the_run(train_model, tmp_path):
    original = train_model(seed=3, head="pyramid")
    reproduced = surgzoo.train(config=original / "settings.yaml", out=tmp_path / "reproduced")
    reseeded = train_model("reseeded", seed=4, head="pyramid")
    assert have_same_weights(original, reproduced)
    assert not have_same_weights(original, reseeded)
    assert (original / "split.json").read_text() == (reseeded / "split.json").read_text()


@pytest.mark.slow
def test_class_weights_in_loss_args_replace_the_balanced_ones(train_model):
    weighted = train_model("weighted", loss_args={"class_weights": [1, 5, 5]}).history[0]["train_loss"]
    uniform = train_model("uniform", loss_args={"class_weights": [1, 1, 1]}).history[0]["train_loss"]
    scaled = train_model("scaled", loss_args={"class_weights": [2, 2, 2]}).history[0]["train_loss"]
    assert uniform == pytest.approx(scaled, rel=1e-4)
    assert weighted != pytest.approx(uniform, rel=1e-2)


def test_binary_segmentation_uses_one_output_channel(train_model, tmp_path):
    data = write_dataset(tmp_path / "data", videos=3, length=4, values=(0, 255))
    model = surgzoo.load(train_model(data=data, epochs=10, lr=0.01))
    image, ground_truth = create_scene(50, classes=2)
    assert model.config.num_classes == 1
    assert (model.predict(image) == ground_truth).mean() > 0.9


@pytest.mark.parametrize("precision", ["bf16", pytest.param("fp16", marks=pytest.mark.slow)])
def test_deeppyram_recipe_trains_in_mixed_precision(train_model, precision):
    run = train_model(model="deeppyram_test_resnet", recipe="deeppyram", size="32x32", precision=precision)
    assert surgzoo.load(run).config.std == (1, 1, 1)
    assert np.isfinite(run.history[0]["train_loss"])


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_auto_device_selects_cuda_and_converges(train_model, precision):
    run = train_model(model="deeppyram_test_resnet", device="auto", precision=precision, epochs=15, lr=0.01)
    assert torch.cuda.max_memory_allocated()
    assert run.history[-1]["foreground_iou"] > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_train_converges_with_the_torch_augmentation_backend(train_model, device):
    run = train_model(epochs=10, lr=0.01, augment_with="torch", device=device)
    assert run.history[-1]["foreground_iou"] > 0.7


@pytest.mark.slow
def test_compiled_training_matches_eager_training(train_model, monkeypatch):
    graphs = []
    original_compile = torch.compile

    def record_graph(graph, example_inputs):  # replaces Inductor, which would take a minute
        graphs.append(graph)
        return graph

    def compile_with_recording_backend(*args, **kwargs):
        return original_compile(*args, **kwargs | {"backend": record_graph})

    monkeypatch.setattr(torch, "compile", compile_with_recording_backend)
    eager = train_model("eager")
    compiled = train_model("compiled", compile=True)
    assert len(graphs) == 2  # one for each of the batch sizes 4 and 3, so there are no graph breaks
    assert compiled.history[0]["val_loss"] == pytest.approx(eager.history[0]["val_loss"], rel=1e-3)


@pytest.mark.slow
def test_fine_tuning_freezes_vit_embeddings(train_model, tmp_path):
    initial_model = create_trained_model("unet_test_vit", num_classes=3)
    initial_model.save(tmp_path / "initial")
    initial_weights = initial_model.encoder.backbone.state_dict()
    run = train_model(model=tmp_path / "initial", decoder_args={})
    final_weights = surgzoo.load(run).encoder.backbone.state_dict()
    unchanged = {key.split(".")[1] for key, value in initial_weights.items() if torch.equal(value, final_weights[key])}
    assert unchanged == {"cls_token", "pos_embed", "patch_embed"}


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.slow
def test_train_handles_five_frames_with_a_small_batch_size(train_model, batch_size, tmp_path):
    data = write_dataset(tmp_path / "data", videos=2, length=5)
    run = train_model(data=data, batch_size=batch_size, size=(32, 32))
    assert len(json.loads((run / "split.json").read_text())["train"]) == 5
    assert len(run.history) == 1


@pytest.mark.slow
def test_train_handles_mixed_frame_sizes(train_model, tmp_path):
    data = write_dataset(tmp_path / "data")
    for stem, size in {"v0_009": (20, 30), "v1_009": (70, 40)}.items():
        image, mask = create_scene(1, size=size)
        save_image(image, data / "images" / f"{stem}.png")
        save_image(mask, data / "masks" / f"{stem}.png")
    assert surgzoo.evaluate(train_model(data=data), data, split="all")["frames"] == 6


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_workers_do_not_rerun_a_script_without_a_main_guard(frames, tmp_path):
    settings = TINY_SETTINGS | {"data": str(frames), "out": str(tmp_path / "run"), "workers": 2}
    script = tmp_path / "script.py"
    script.write_text(f"import surgzoo\nprint('started')\nsurgzoo.train(**{settings})")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("started") == 1


@pytest.mark.slow
def test_freeze_encoder_applies_to_the_initial_epochs_only(train_model):
    initial_weights = create_initial_weights()

    def find_updated_modules(run):
        weights = surgzoo.load(run / "last").state_dict()
        return {key.split(".")[0] for key, value in weights.items() if not torch.equal(value, initial_weights[key])}

    assert find_updated_modules(train_model("frozen", freeze_encoder=1)) == {"decoder", "head"}
    assert find_updated_modules(train_model("unfrozen", freeze_encoder=1, epochs=2)) == {"encoder", "decoder", "head"}


@pytest.mark.slow
def test_freeze_encoder_skips_an_encoder_without_pretrained_weights(train_model):
    run = train_model(model="unet", recipe="laparoscopy", size="16x16")
    assert surgzoo.load(run).encoder.backbone.stages[0][0][1].running_mean.any()


def test_early_stopping_keeps_the_earliest_best_checkpoint(train_model, monkeypatch):
    scores = iter([0.3, 0.5, 0.4, 0.5, 0.9])
    metrics = dict.fromkeys(["val_loss", "mean_iou", "mean_dice", "iou_background", "iou_class_10", "iou_class_20"], 0)
    monkeypatch.setattr(Validator, "compute_metrics", lambda self: metrics | {"foreground_iou": next(scores)})
    run = train_model(epochs=9, patience=2)
    assert len(run.history) == 4
    assert surgzoo.load(run).config.training.epoch == 2


@pytest.mark.parametrize(
    ("setting", "norm_order"), [pytest.param("clip_value", float("inf"), marks=pytest.mark.slow), ("clip_norm", 2)]
)
def test_gradient_clipping_bounds_the_update(train_model, setting, norm_order):
    plain_sgd = {"optimizer": "sgd", "lr": 1, "warmup": 0, "weight_decay": 0, "balance_classes": False}
    model = surgzoo.load(train_model(batch_size=99, **plain_sgd, **{setting: 1e-3}))
    initial_weights = create_initial_weights()
    update = torch.cat([(value - initial_weights[key]).flatten() for key, value in model.named_parameters()])
    assert update.norm(norm_order).item() == pytest.approx(1e-3, rel=0.01)


def test_gradient_accumulation_averages_the_batches_of_each_step(train_model, monkeypatch):
    losses_by_step = [[]]
    original_backward = Optimization.backward
    original_step = Optimization.step

    def record_backward(self, loss):
        losses_by_step[-1].append(loss.item())
        original_backward(self, loss)

    def record_step(self, *args):
        losses_by_step.append([])
        return original_step(self, *args)

    monkeypatch.setattr(Optimization, "backward", record_backward)
    monkeypatch.setattr(Optimization, "step", record_step)
    run = train_model(batch_size=3, accumulate=3)  # five batches
    assert [len(losses) for losses in losses_by_step] == [3, 2, 0]
    loss_sum = sum(len(losses) * sum(losses) for losses in losses_by_step)
    assert loss_sum / 5 == pytest.approx(run.history[0]["train_loss"])


def test_fine_tuning_on_other_classes_keeps_the_provenance(run, frames, train_model, tmp_path):
    data = write_dataset(tmp_path / "data", values=(0, 1, 2, 3), name="other{video}_{index}", seed=5)
    config = surgzoo.load(train_model(model=run, data=data)).config
    assert config.classes.names == ["background", "class_1", "class_2", "class_3"]
    assert "Shares videos" in config.provenance.list_caveats(open_dataset(frames).frames, [])[0]


@pytest.mark.slow
@pytest.mark.parametrize("split", ["random", "mini-data"])
def test_every_output_reports_data_leakage(cli, frames, tmp_path, split):
    out = tmp_path / "run"
    flags = ["--no-pretrained", "--epochs", 1, "--split", split]
    outputs = [
        cli("train", TINY_SETTINGS["model"], "--data", frames, "--out", out, *flags),
        cli("evaluate", out, "--data", frames),
        cli("info", out),
    ]
    outputs += [(out / name).read_text() for name in ("history.csv", "model/README.md", "last/config.json")]
    for output in outputs:
        assert "Shares videos with training" in output


@pytest.mark.slow
def test_predefined_split_with_unknown_videos_has_a_caveat(train_model, tmp_path):
    for seed, split in enumerate(["train", "val"]):
        write_dataset(tmp_path / "data" / split, videos=1, name="frame{index}", seed=seed)
    assert "videos are unknown" in train_model(data=tmp_path / "data").history[0]["caveats"]


@pytest.mark.slow
def test_leakage_check_ignores_blank_frames_and_detects_renamed_copies(train_model, tmp_path):
    data = write_dataset(tmp_path / "data")
    for video in ("v0", "v1"):
        save_image(np.zeros((48, 64, 3), np.uint8), data / "images" / f"{video}_000.png")
    run = train_model(data=data)
    assert run.history[0]["caveats"] == ""
    for path in list(data.glob("*/*.png")):
        path.rename(path.with_name(f"renamed_{path.name}"))
    assert "1 of these 2 videos" in surgzoo.evaluate(run, data)["caveats"][0]


def test_train_raises_for_masks_without_foreground(train_model, tmp_path):
    data = write_dataset(tmp_path / "data", values=(0, 255))
    (data / "dataset.yaml").write_text("classes: [{name: background, value: 0}, {name: tool, value: 1}]\nignore: 255")
    with pytest.raises(SurgzooError, match="only 'background'"):
        train_model(data=data)


@pytest.mark.slow
def test_tensorboard_events_match_the_history(train_model):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train_model(epochs=2, tensorboard=True)
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train_loss")
    assert [event.value for event in events] == pytest.approx([row["train_loss"] for row in run.history])
