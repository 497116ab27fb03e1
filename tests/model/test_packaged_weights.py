"""Trained weights that a distribution ships, with or without their encoder."""

import hashlib
import json
import shutil

import hypothesis
import numpy as np
import pytest
import safetensors.torch
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

import surgzoo
from support.builders import TINY_SETTINGS, create_scene, create_trained_model, edit_config, have_same_weights
from support.fake_hub import Repo
from surgzoo import SurgzooError
from surgzoo.model import loading, package_weights
from surgzoo.model.names import is_local_model

NAME = "unet.organs"
SCOPE = "For colored rectangles only."


@pytest.fixture
def encoder_repo(hub, run):
    """A repository with the run's encoder, under other keys and beside a classifier, as timm publishes it."""
    backbone = surgzoo.load(run).encoder.backbone
    tensors = {f"original.{key}": tensor.contiguous() for key, tensor in backbone.state_dict().items()}
    repo = hub.repos["lab/encoder"] = Repo()
    repo.commit({"model.safetensors": safetensors.torch.save(tensors | {"fc.weight": torch.ones(2)})})
    return repo


@pytest.fixture
def install_card(install, tmp_path):
    def install_front_matter(distribution, **front_matter):
        path = tmp_path / f"{distribution}.md"
        path.write_text(f"---\n{yaml.safe_dump(front_matter)}---\n")
        install(distribution, f"CARD = {str(path)!r}", {"cards": {distribution: "CARD"}})

    return install_front_matter


@pytest.fixture
def package(encoder_repo, hub, model_directory, install_card, tmp_path, monkeypatch):
    """The directory of an installed, non-commercial model without its encoder, which is not cached yet."""
    edit_config(model_directory, sources=[{"role": "data", "name": "Rectangles", "license": "cc-by-nc-4.0"}])
    directory = package_weights(surgzoo.load(model_directory), tmp_path / "organs", encoder="lab/encoder")
    install_card("lab_weights", weights={NAME: {"directory": "organs", "scope": SCOPE}})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.chdir(tmp_path)
    loading._warn_once.cache_clear()
    hub.requests.clear()
    return directory


def test_package_refers_to_the_encoder_and_has_no_private_data(package, encoder_repo, run):
    reference = json.loads((package / "encoder.json").read_text())
    assert (reference["repository"], reference["revision"]) == ("lab/encoder", encoder_repo.head)
    assert reference["sha256"] == hashlib.sha256(encoder_repo.files["model.safetensors"]).hexdigest()
    stored_keys = safetensors.torch.load_file(package / "model.safetensors").keys()
    assert {key.partition(".")[0] for key in stored_keys} == {"decoder", "head"}
    assert surgzoo.load(run).config.provenance.trained
    assert json.loads((package / "config.json").read_text())["provenance"]["trained"] == []


def test_load_downloads_the_pinned_encoder_once(package, encoder_repo, hub, run):
    encoder_repo.commit({"model.safetensors": b"a later revision"})
    assert have_same_weights(NAME, run)
    assert hub.requests
    hub.requests.clear()
    assert have_same_weights(NAME, run)
    assert hub.requests == []


def test_load_reports_the_scope_and_the_license(package, caplog):
    for _ in range(2):
        surgzoo.load(NAME)
    assert caplog.text.count(f"from lab_weights. {SCOPE}") == 2
    assert caplog.text.count("non-commercial use only (license: cc-by-nc-4.0)") == 1


def test_load_raises_for_a_corrupt_encoder(package, tmp_path):
    surgzoo.load(NAME)
    (path,) = (tmp_path / "empty-cache").rglob("model.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(SurgzooError, match="wrong SHA-256") as raised:
        surgzoo.load(NAME)
    assert f"Delete {path.resolve()}" in str(raised.value)
    path.resolve().unlink()
    surgzoo.load(NAME)


def test_load_explains_an_unavailable_encoder(package, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(SurgzooError, match=r"frozen encoder, which is downloaded once.*HF_HUB_OFFLINE"):
        surgzoo.load(NAME)


def test_untrusted_model_cannot_download_an_encoder(package, hub, install_card, tmp_path):
    hub.repos["other/net"] = Repo()
    hub.repos["other/net"].commit({path.name: path.read_bytes() for path in package.iterdir()})
    install_card("hub_card", weights={"unet.remote": "other/net"})
    shutil.copytree(package, tmp_path / NAME)  # a local model takes precedence over the name
    for model in (package, "hf-hub:other/net", "unet.remote", NAME):
        with pytest.raises(SurgzooError, match="tensors missing"):
            surgzoo.load(model)
    assert not [request for request in hub.requests if "lab/encoder" in request]


def test_complete_package_needs_no_request(hub, run, install_card, tmp_path, caplog):
    package_weights(surgzoo.load(run), tmp_path / "complete")
    install_card("complete_weights", weights={NAME: {"directory": "complete"}})
    assert have_same_weights(NAME, run)
    assert hub.requests == []
    assert "non-commercial" not in caplog.text


def test_package_weights_raises_for_a_changed_encoder(encoder_repo, run, tmp_path):
    model = surgzoo.load(run)
    weight = model.encoder.backbone.state_dict()["bn1.weight"]
    weight[0] = torch.nextafter(weight[0], torch.tensor(np.inf))
    with pytest.raises(SurgzooError, match=r"in 1 tensor, such as encoder\.backbone\.bn1\.weight"):
        package_weights(model, tmp_path / "out", encoder="lab/encoder")
    assert not (tmp_path / "out").exists()


def test_package_weights_raises_for_an_untrained_model_or_an_existing_directory(tmp_path):
    with pytest.raises(SurgzooError, match="untrained"):
        package_weights(surgzoo.create("unet_test_resnet"), tmp_path / "out")
    with pytest.raises(SurgzooError, match="never overwrites"):
        package_weights(create_trained_model(), tmp_path)


def test_create_loads_a_name_with_or_without_pretrained(package, run):
    image, _ = create_scene(99)
    expected = surgzoo.load(run).predict(image)
    assert np.array_equal(surgzoo.create(NAME, pretrained=True).predict(image), expected)
    assert np.array_equal(surgzoo.create(NAME).predict(image), expected)
    assert not surgzoo.create(NAME, num_classes=7).trained
    with pytest.raises(SurgzooError, match="does not apply to the saved model"):
        surgzoo.create(NAME, pretrained="encoder")


def test_decoder_name_does_not_select_tagged_weights(package):
    with pytest.raises(SurgzooError, match=r"did you mean 'unet\.organs'"):
        surgzoo.load("unet")
    assert not surgzoo.create("unet", pretrained=True).trained


def test_name_is_not_a_path(package, tmp_path):
    (tmp_path / NAME).mkdir()  # such as the output directory of `predict`
    assert not is_local_model(NAME)
    assert is_local_model(f"./{NAME}")
    assert is_local_model("organs")


def test_mistyped_name_gets_a_suggestion(package):
    @hypothesis.settings(max_examples=6)
    @given(st.integers(len("unet."), len(NAME) - 1), st.sampled_from(["", "x", "qq"]))
    def check_suggestion(index, replacement):
        for function in (surgzoo.load, surgzoo.create):
            with pytest.raises(SurgzooError, match=r"did you mean 'unet\.organs'"):
                function(NAME[:index] + replacement + NAME[index + 1 :])

    check_suggestion()


def test_missing_distribution_gets_the_install_hint(install_card, run, frames, cli, tmp_path):
    hint = "Run `pip install ./lab-weights`."
    install_card("announcement", install_hints={NAME: hint})
    assert f"{NAME}  not installed. {hint}" in cli("list", "weights")
    for arguments in (
        ["predict", NAME, frames / "images", "--out", tmp_path / "predictions"],
        ["train", NAME, "--data", frames, "--out", tmp_path / "run"],
        ["evaluate", NAME, "--data", frames],
        ["info", NAME],
        ["bench", NAME],
    ):
        assert f"{NAME} are not installed. {hint}" in cli(*arguments, fails=True)

    install_card("lab_weights", weights={NAME: {"directory": "organs"}})
    assert cli("list", "weights", NAME) == f"{NAME}  lab_weights\n"


@pytest.mark.slow
def test_saved_and_pushed_models_are_complete(package, hub, run, tmp_path):
    (package / "README.md").write_text("Scores on other procedures.\n")
    surgzoo.load(NAME).save(tmp_path / "saved")
    pushed = surgzoo.push(NAME, "lab/net")
    assert "Scores on other procedures." in pushed.files["README.md"].decode()
    shutil.rmtree(tmp_path / "empty-cache")
    del hub.repos["lab/encoder"]
    assert have_same_weights(tmp_path / "saved", run)
    assert have_same_weights(surgzoo.pull(pushed.address, tmp_path / "pulled"), run)


@pytest.mark.slow
def test_commands_take_a_name(package, run, frames, cli):
    image_path = frames / "images" / "v0_000.png"
    for _ in range(2):  # the second call overwrites the outputs of the first
        assert "Predicted 1 frame" in cli("predict", NAME, image_path, "--out", NAME + "-predictions")
        output = cli("evaluate", NAME, "--data", frames, "--json", "scores.json")
    assert f"checkpoint: {NAME}," in output
    scores = json.loads((package.parent / "scores.json").read_text())
    assert scores["confusion"] == surgzoo.evaluate(run, frames)["confusion"]
    assert "Wrote" in cli("explain", NAME, image_path, "--out", "heatmaps")
    assert surgzoo.bench(NAME, frames=2, frame=(48, 64))["trained"]
    assert f"Scope       {SCOPE}\nLicense     unknown\n" in cli("info", NAME)  # the run's data has no license


@pytest.mark.slow
def test_train_fine_tunes_a_name(package, run, frames, tmp_path):
    settings = TINY_SETTINGS | {"model": NAME, "lr": 1e-9}
    tuned = surgzoo.train(data=frames, out=tmp_path / "tuned", **settings)
    assert yaml.safe_load((tuned / "settings.yaml").read_text())["model"] == NAME
    original_model = surgzoo.load(run)
    tuned_model = surgzoo.load(tuned)
    for expected, actual in zip(original_model.parameters(), tuned_model.parameters(), strict=True):
        assert torch.allclose(actual, expected, atol=1e-5)
    assert tuned_model.config.provenance.salt == original_model.config.provenance.salt
    assert "cc-by-nc-4.0" in [source.license for source in tuned_model.config.sources]
    assert len(surgzoo.train(out=tuned, resume=True, epochs=2).history) == 2


@pytest.mark.slow
def test_study_and_export_take_a_name(package, frames, cli, tmp_path):
    settings = TINY_SETTINGS | {"model": NAME}
    del settings["device"]  # the study controls it
    (tmp_path / "study.yaml").write_text(yaml.safe_dump({"settings": settings, "grid": {"lr": [1e-3, 1e-4]}}))
    cli("study", "study.yaml", "--data", frames, "--out", "study")
    settings_paths = list((tmp_path / "study").rglob("settings.yaml"))
    assert [yaml.safe_load(path.read_text())["model"] for path in settings_paths] == [NAME, NAME]

    pytest.importorskip("onnxruntime")
    surgzoo.export(NAME, "model.onnx")
    shutil.rmtree(package)
    assert surgzoo.predict("model.onnx", frames / "images" / "v0_000.png", "predictions")
