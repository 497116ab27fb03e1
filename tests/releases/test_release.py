"""`release`, against the fake Hub and on copies of the cards."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import yaml
from huggingface_hub import ModelCard

import surgzoo
from support.annotation_files import SIZE, create_box_points, write_file
from support.builders import TINY_SETTINGS, create_scene, read_all_files, save_image, write_dataset
from support.fake_hub import Repo, make_error_response
from surgzoo.errors import ConfigError, DatasetError, HubError
from surgzoo.model import CARDS_DIRECTORY
from surgzoo.releases.catalog import read_catalog

NAME = "unet_test_resnet.toy"
REPO_ID = f"lab/{NAME}"
SETTINGS = {key: value for key, value in TINY_SETTINGS.items() if key not in ("model", "device")}
ENTRY = {"dataset": "toy", "min_foreground_iou": 0.1, "settings": SETTINGS | {"epochs": 4, "lr": 0.01}}

CATARACT_TEST_CASES = (5013, 5014, 5057, 5058, 5104)  # of fold 0
CATARACT_OTHER_CASES = (5063, 5017, 5015)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A dataset with enough test videos for confidence intervals."""
    root = tmp_path_factory.mktemp("data")
    write_dataset(root / "train", videos=5, length=3, name="video1{video}_{index:03}")
    write_dataset(root / "test", videos=5, length=2, name="video2{video}_{index:03}", seed=1)
    return root


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """A copy of the cards, to which the card plugins point."""
    directory = shutil.copytree(CARDS_DIRECTORY, tmp_path / "cards")
    (directory / "unet.md").write_text("---\ntitle: U-Net\n---\n\n# U-Net\n")  # without any official weights
    monkeypatch.setattr("surgzoo_plugins.cards.CARDS_DIRECTORY", directory)
    return directory


@pytest.fixture
def write_catalog(cards):
    def write_models(models):
        return write_file(cards / "catalog.yaml", yaml.safe_dump({"models": models}, sort_keys=False))

    return write_models


@pytest.fixture
def release(hub, cards, data, write_catalog, tmp_path):
    """Releases a catalog, by default of one tiny model, and returns the result of each model."""
    surgzoo.register("recipe", "unused", {})  # keeps the runs in this process, which saves their startup

    def release_models(models=None, **options):
        write_catalog({NAME: ENTRY} if models is None else models)
        arguments = {"data": {"toy": data}, "namespace": "lab", "out": tmp_path / "out"} | options
        return surgzoo.release(cards / "catalog.yaml", **arguments)["models"]

    return release_models


def write_cataract1k(root):
    rings = {"Cornea": (0, 0, 47, 47), "Pupil": (8, 8, 39, 39), "Lens": (16, 16, 31, 31), "Gauge": (40, 0, 60, 20)}
    objects = [{"classTitle": name, "points": {"exterior": create_box_points(*box)}} for name, box in rings.items()]
    for case in CATARACT_TEST_CASES + CATARACT_OTHER_CASES:
        for index in range(2):
            image_name = f"case{case}_{index:02}.png"
            save_image(create_scene([case, index])[0], root / f"case_{case}" / "img" / image_name)
            write_file(root / f"case_{case}" / "ann" / f"{image_name}.json", {"size": SIZE, "objects": objects})
    return root


def write_endoscapes(root):
    for video, split in enumerate(["train", "train", "val", "test"]):
        image, mask = create_scene(video)
        save_image(image, root / f"{split}_seg" / f"{video}_100.jpg")
        save_image(mask, root / "semseg" / f"{video}_100.png")
    return root


def list_uploads(hub):
    return [request for request in hub.requests if not request.startswith(("GET", "HEAD"))]


@pytest.mark.slow
def test_released_deeppyram_is_created_by_name(hub, cards, write_catalog, cli, tmp_path):
    name = "deeppyram_vgg16.cataract1k"
    models = yaml.safe_load((cards / "catalog.yaml").read_text())["models"]
    write_catalog({name: models[name] | {"min_foreground_iou": 0}, NAME: ENTRY})
    dataset = write_cataract1k(tmp_path / "cataract1k")
    options = ["--data", f"cataract1k={dataset}", "--namespace", "lab", "--out", tmp_path / "out", "--public"]
    settings = ["--set", "pretrained=false", "--set", "epochs=1", "--set", "size=32x32", "--set", "precision=fp32"]
    output = cli("release", cards / "catalog.yaml", *options, *settings)
    assert "The dataset toy was not given" in output

    repo = hub.repos[f"lab/{name}"]
    assert not repo.private
    assert surgzoo.list_weights()[name] == f"hf-hub:lab/{name}@{repo.head}"
    (split_path,) = (tmp_path / "out").glob("runs/*/*/split.json")
    split = json.loads(split_path.read_text())
    assert {int(key[5:9]) for key in split["test"]} == set(CATARACT_TEST_CASES)
    assert {int(key[5:9]) for key in split["train"] + split["val"]} == set(CATARACT_OTHER_CASES)

    model = surgzoo.create("deeppyram_vgg16", pretrained=True)
    image, _ = create_scene(0)
    assert model.config.classes.names == ["background", "cornea", "pupil", "lens", "instrument"]
    assert np.array_equal(model.predict(image), surgzoo.load(split_path.parent).predict(image))


@pytest.mark.slow
def test_release_pins_a_private_commit_and_is_idempotent(release, hub, cards, data, tmp_path, caplog):
    original_card = (cards / "unet.md").read_text()
    (result,) = release()
    repo = hub.repos[REPO_ID]
    assert result["status"] == "released"
    assert result["address"] == f"hf-hub:{REPO_ID}@{repo.head}"
    assert repo.private
    assert "register private weights" in caplog.text
    assert (cards / "unet.md").read_text().replace(f"weights:\n  {NAME}: {REPO_ID}@{repo.head}\n", "") == original_card
    assert str(tmp_path).encode() not in hub.received_bytes
    expected = surgzoo.evaluate(result["address"], data, split="test")
    assert result["foreground_iou"] == pytest.approx(expected["foreground_iou"])
    assert result["interval"] == pytest.approx(expected["intervals"]["foreground_iou"])

    model_card = repo.files["README.md"].decode()
    for entry, intervals in zip(expected["classes"], expected["intervals"]["classes"], strict=True):
        low, high = intervals["iou"]
        assert f"| IoU of {entry['name']} | {entry['iou']:.3f} | {low:.3f} to {high:.3f} |" in model_card
    assert "10 frames of 5 videos" in model_card
    test_results = [item for item in ModelCard(model_card).data.eval_results if item.dataset_split == "test"]
    assert test_results[0].metric_value == round(expected["foreground_iou"], 4)

    files = read_all_files(tmp_path)
    hub.requests.clear()
    assert release() == [result]
    assert len(repo.commits) == 2
    assert read_all_files(tmp_path) == files
    assert f"GET /{REPO_ID}/resolve/{repo.head}/model.safetensors" in hub.requests  # although it is cached

    del hub.repos[REPO_ID]
    release()
    assert surgzoo.list_weights()[NAME] == f"hf-hub:{REPO_ID}@{hub.repos[REPO_ID].head}"


@pytest.mark.slow
def test_retrained_model_replaces_the_test_scores_and_keeps_edits_on_the_hub(release, hub, run, monkeypatch):
    models = {NAME: ENTRY | {"min_foreground_iou": 0, "settings": SETTINGS}}
    (first,) = release(models)
    repo = hub.repos[REPO_ID]
    repo.commit({"README.md": repo.files["README.md"].replace(b"## Limits", b"A note.\n\n## Limits")})
    (second,) = release(models, settings={"epochs": 2})
    model_card = repo.files["README.md"].decode()
    assert second["run"] != first["run"]
    assert surgzoo.list_weights()[NAME] == second["address"] != first["address"]
    assert model_card.count("| Foreground IoU |") == 1
    assert f"| Foreground IoU | {second['foreground_iou']:.3f} |" in model_card
    assert "A note." in model_card

    surgzoo.push(run, REPO_ID)
    assert b"Test scores" not in repo.files["README.md"]

    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match=r'is private.*pretrained="encoder"'):
        surgzoo.create("unet_test_resnet", pretrained=True)


@pytest.mark.slow
def test_refused_and_failed_models_do_not_stop_the_others(release, hub, write_catalog, cards, data, cli, tmp_path):
    @surgzoo.register("loss", "failing")
    class FailingLoss(surgzoo.nn.Loss):
        def measure(self, pixels):
            raise ZeroDivisionError("test failure")

    write_catalog(
        {
            "unet_test_resnet.low": ENTRY | {"min_foreground_iou": 1, "settings": SETTINGS},
            "unet_test_resnet.broken": ENTRY | {"settings": SETTINGS | {"loss": "failing"}},
            NAME: ENTRY,
        }
    )
    options = ["--data", f"toy={data}", "--namespace", "lab", "--out", tmp_path / "out"]
    output = cli("release", cards / "catalog.yaml", *options, fails=True)
    assert "unet_test_resnet.low: refused. Its test foreground IoU is 0." in output
    assert "unet_test_resnet.broken: failed. ZeroDivisionError: test failure" in output
    assert list(hub.repos) == [REPO_ID]
    assert [name for name in surgzoo.list_weights() if name.startswith("unet_test_")] == [NAME]
    saved_result = json.loads((tmp_path / "out" / "surgzoo-release.json").read_text())
    assert [model["status"] for model in saved_result["models"]] == ["refused", "failed", "released"]


@pytest.mark.slow
def test_card_is_not_edited_until_a_download_is_verified(release, hub, cards):
    def edit_weights(filename, content):
        if filename != "model.safetensors":
            return content
        tensors = safetensors.torch.load(content)
        tensors[min(key for key in tensors if key.endswith("num_batches_tracked"))] += 1  # affects no score
        return safetensors.torch.save(tensors, {"format": "pt"})

    def edit_normalization(filename, content):
        return content.replace(b"0.485", b"9.485") if filename == "config.json" else content

    original_card = (cards / "unet.md").read_bytes()
    models = {NAME: ENTRY | {"settings": ENTRY["settings"] | {"mean": [0.485, 0.456, 0.406]}}}
    hub.responses["PUT /blobs"] = make_error_response(403, "Storage is full")
    assert "Storage is full" in release(models)[0]["reason"]
    hub.responses.clear()
    for transform, message in ((edit_normalization, "does not reproduce"), (edit_weights, "differs from the run")):
        hub.transform_download = transform
        (result,) = release(models)
        assert result["status"] == "failed"
        assert message in result["reason"]
        assert (cards / "unet.md").read_bytes() == original_card

    hub.transform_download = lambda filename, content: content
    assert release(models)[0]["status"] == "released"
    assert len(hub.repos[REPO_ID].commits) == 2


@pytest.mark.slow
def test_interrupted_release_resumes_at_the_next_epoch(release, hub, monkeypatch):
    written_epochs = []
    write_state = surgzoo.training.Run.write_state

    def interrupt_once(run, state):
        write_state(run, state)
        written_epochs.append(len(state["history"]))
        if written_epochs == [1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(surgzoo.training.Run, "write_state", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        release()
    assert not hub.repos
    assert release()[0]["status"] == "released"
    assert written_epochs.count(1) == 1
    assert written_epochs[-1] == 4


@pytest.mark.slow
def test_release_runs_on_the_slurm_executor(hub, cards, write_catalog, data, tmp_path):
    write_catalog({NAME: ENTRY})
    slurm = {"cluster": "local", "time": 10, "gpus_per_node": 0}
    result = surgzoo.release(cards / "catalog.yaml", {"toy": data}, namespace="lab", out=tmp_path / "out", slurm=slurm)
    assert result["models"][0]["status"] == "released"
    assert any((tmp_path / "out" / "slurm").iterdir())


@pytest.mark.slow
def test_dry_run_validates_the_official_catalog_and_writes_nothing(hub, cards, cli, tmp_path):
    options = ["--namespace", "lab", "--out", tmp_path / "out", "--dry-run"]
    options += ["--data", f"cataract1k={write_cataract1k(tmp_path / 'cataract1k')}"]
    options += ["--data", f"endoscapes={write_endoscapes(tmp_path / 'endoscapes')}"]
    files = read_all_files(tmp_path)
    output = cli("release", cards / "catalog.yaml", *options)
    for name in read_catalog(cards / "catalog.yaml").models:
        assert f"lab/{name}" in output
    assert "10 test frames, by patient; the test set is the dataset's own fold 0" in output
    assert read_all_files(tmp_path) == files
    assert not (tmp_path / "out").exists()
    assert list_uploads(hub) == []


def test_only_a_dry_run_proceeds_without_a_token(release, hub, monkeypatch, caplog):
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(HubError, match="require a token"):
        release()
    assert release(dry_run=True)[0]["status"] == "planned"
    assert "were not checked" in caplog.text
    assert hub.requests == []


def test_existing_repository_is_checked_before_training(release, hub, caplog):
    hub.repos[REPO_ID] = Repo(private=False)
    with pytest.raises(HubError, match="is public"):
        release()
    hub.repos[REPO_ID].private = True
    release(public=True, dry_run=True)
    assert "stays private" in caplog.text


@pytest.mark.parametrize(
    ("models", "options", "error_type", "message"),
    [
        (None, {"namespace": "other"}, HubError, "other is neither"),
        (None, {"namespace": "lab/x"}, ConfigError, "invalid repository"),
        (None, {"data": {}}, ConfigError, "at least one of: toy"),
        (None, {"data": {"toys": "."}}, ConfigError, "Did you mean 'toy'"),
        (None, {"data": "frames/"}, ConfigError, "expected a dict"),
        (None, {"public": "no"}, ConfigError, "public: expected True or False"),
        (None, {"settings": {"split": "random"}}, ConfigError, "makes its own split"),
        (None, {"settings": {"epoch": 1}}, ConfigError, "Did you mean 'epochs'"),
        (None, {"devices": 1, "slurm": {}}, ConfigError, "mutually exclusive"),
        ({}, {}, ConfigError, "at least one entry"),
        ({"unet": ENTRY}, {}, ConfigError, "<decoder>_<encoder>"),
        ({NAME: ENTRY | {"min_foreground_iou": 45}}, {}, ConfigError, "between 0 and 1"),
        ({NAME: ENTRY | {"model": "unet_resnet18"}}, {}, ConfigError, "of the form unet_test_resnet.TAG"),
        ({NAME: ENTRY | {"settings": {"val-fraction": 0.5}}}, {}, ConfigError, "makes its own split"),
        ({NAME: ENTRY | {"card": "none.md"}}, {}, ConfigError, "none.md, does not exist"),
        ({NAME: ENTRY | {"dataset": "endoscapes"}}, {"data": {"endoscapes": "phantom"}}, DatasetError, "official"),
    ],
)
def test_invalid_input_fails_before_any_write(release, hub, tmp_path, models, options, error_type, message):
    with pytest.raises(error_type, match=message):
        release(models, **options)
    assert not (tmp_path / "out").exists()
    assert list_uploads(hub) == []


def test_release_rejects_an_output_directory_with_other_files(release, cards):
    with pytest.raises(ConfigError, match="neither a release nor an empty directory"):
        release(out=cards)


@pytest.mark.parametrize(("values", "message"), [(["frames/"], "expected NAME=PATH"), (["a=1", "a=2"], "given twice")])
def test_cli_rejects_an_invalid_data_option(hub, cli, tmp_path, values, message):
    options = [f"--data={value}" for value in values]
    assert message in cli("release", "catalog.yaml", *options, "--namespace", "lab", "--out", tmp_path, fails=True)
