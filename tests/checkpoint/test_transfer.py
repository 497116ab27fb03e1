"""`push` and `pull`."""

import hashlib
import json
import re
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from PIL import Image

import surgzoo
from support.builders import (
    TINY_SETTINGS,
    create_scene,
    create_trained_model,
    edit_config,
    have_same_weights,
    read_all_files,
    write_dataset,
)
from support.fake_hub import Repo, Response, make_error_response, make_json_response
from surgzoo import SurgzooError
from surgzoo.checkpoint.provenance import NAMES_WITHHELD_CAVEAT
from surgzoo.errors import ConfigError, HubError

FILE_NAMES = {"README.md", "config.json", "model.safetensors"}
VALIDATION_REQUEST = "POST /api/validate-yaml"
FINE_TUNING_SETTINGS = {key: TINY_SETTINGS[key] for key in ("epochs", "device", "precision")}


@pytest.fixture
def repo(hub, run):
    surgzoo.push(run, "lab/net")
    hub.requests.clear()
    return hub.repos["lab/net"]


def list_upload_requests(hub):
    return [request for request in hub.requests if re.match("PUT|POST .*(preupload|batch|commit)", request)]


def edit_card(directory, old_text, new_text):
    path = directory / "README.md"
    path.write_text(path.read_text().replace(old_text, new_text))


def edit_training_record(directory, **changes):
    record = json.loads((directory / "config.json").read_text())["training"]
    edit_config(directory, training=record | changes)


def test_push_and_pull_round_trip(hub, run, cli, tmp_path):
    assert "private" in cli("push", run.path, "lab/net")
    repo = hub.repos["lab/net"]
    assert repo.private
    assert len(repo.commits) == 2
    assert repo.files.keys() - {".gitattributes"} == FILE_NAMES

    repo.commit({"run_me.py": b"", "pytorch_model.bin": b""})
    cli("pull", "lab/net", "--out", tmp_path / "copy")
    assert {path.name for path in (tmp_path / "copy").iterdir()} == FILE_NAMES
    assert {request.rpartition("/")[2] for request in hub.requests if "resolve" in request} == FILE_NAMES
    assert have_same_weights(run, tmp_path / "copy")
    assert "never overwrites. Choose another --out" in cli("pull", "lab/net", "--out", tmp_path / "copy", fails=True)


@pytest.mark.slow
def test_commands_accept_a_hub_address(repo, run, cli, frames, tmp_path):
    scores = surgzoo.evaluate("hf-hub:lab/net", frames)
    assert scores == surgzoo.evaluate(run, frames)
    assert "unet_test_resnet" in cli("info", "hf-hub:lab/net")
    assert "20 frames" in cli("predict", "hf-hub:lab/net", frames / "images", "--out", tmp_path / "masks")


@pytest.mark.slow
def test_pull_downloads_one_commit_despite_a_concurrent_push(hub, run, tmp_path):
    first_push = surgzoo.load(run).push_to_hub("lab/net")
    other_files = create_trained_model(num_classes=5).push_to_hub("lab/other").files

    def push_during_download(filename, content):
        hub.repos["lab/net"].commit(other_files)
        return content

    hub.transform_download = push_during_download
    assert have_same_weights(run, surgzoo.pull("lab/net", tmp_path))
    assert surgzoo.load("hf-hub:lab/net").config.num_classes == 5
    assert have_same_weights(run, first_push.address)


@pytest.mark.slow
def test_fine_tuning_a_hub_model_on_other_classes_resets_the_head(repo, run, tmp_path):
    data = write_dataset(tmp_path / "data", videos=3, values=(0, 1, 2, 3), seed=1)
    tuned_run = surgzoo.train("hf-hub:lab/net", data, out=tmp_path / "run", lr=1e-9, **FINE_TUNING_SETTINGS)
    original_model = surgzoo.load(run)
    tuned_model = surgzoo.load(tuned_run)
    assert tuned_model.config.num_classes == 4
    assert surgzoo.create("hf-hub:lab/net", num_classes=4).head.classifier.out_channels == 4
    torch.testing.assert_close(list(tuned_model.decoder.parameters()), list(original_model.decoder.parameters()))
    assert "model: hf-hub:lab/net\n" in (tuned_run / "settings.yaml").read_text()


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_push_to_a_public_repo_requires_the_public_flag(hub, run, cli, flags):
    hub.repos["lab/open"] = Repo(private=False)
    assert "is public, so nothing was uploaded. Pass --public" in cli("push", run.path, "lab/open", *flags, fails=True)
    assert list_upload_requests(hub) == []


@pytest.mark.slow
def test_public_flag_does_not_publish_a_private_repo(hub, run, cli):
    hub.repos["lab/open"] = Repo(private=False)
    for repo_id in ("lab/open", "lab/new"):
        assert "public" in cli("push", run.path, repo_id, "--public")
        assert not hub.repos[repo_id].private
    hub.repos["lab/closed"] = Repo(private=True)
    assert "stays private" in cli("push", run.path, "lab/closed", "--public")


@pytest.mark.slow
def test_dry_run_shows_the_files_that_a_push_uploads(hub, run, cli, monkeypatch):
    for _ in range(2):  # a new repository, and then one with an edited card
        hub.requests.clear()
        output = cli("push", run.path, "lab/net", "--dry-run")
        dry_run_result = surgzoo.push(run, "lab/net", dry_run=True)
        assert {request for request in hub.requests if request.startswith(("POST", "PUT"))} == {VALIDATION_REQUEST}

        surgzoo.push(run, "lab/net")
        repo = hub.repos["lab/net"]
        assert dry_run_result.files == {name: repo.files[name] for name in FILE_NAMES}
        assert all(repo.files[name].decode() in output for name in ("README.md", "config.json"))
        repo.commit({"README.md": repo.files["README.md"] + b"\nUser text.\n"})
    monkeypatch.delenv("HF_TOKEN")
    assert "Nothing was uploaded" in cli("push", run.path, "lab/net", "--dry-run")


@pytest.mark.slow
def test_push_uploads_no_patient_identifier(hub, tmp_path):
    data = write_dataset(tmp_path / "WardSeven", videos=3, name="Mrn55{video}1_{index:03}")
    (data / "dataset.yaml").write_text(r"patient: '^(Mrn\d+)'")
    first_run = surgzoo.train(data=data, out=tmp_path / "FirstRun", **TINY_SETTINGS)
    run = surgzoo.train(first_run, data, out=tmp_path / "SecondRun", split=first_run, **FINE_TUNING_SETTINGS)
    shutil.copy(run / "samples.png", run / "model")
    surgzoo.push(run, "lab/net")
    uploaded_bytes = hub.received_bytes + b"".join(hub.repos["lab/net"].files.values())
    private_pattern = rb"WardSeven|[Mm]rn55|FirstRun|SecondRun|\.png(?<!frame.png)|PNG\r|" + bytes(tmp_path)
    assert re.findall(private_pattern, uploaded_bytes) == []

    # The salt is public, so a guessed patient number could be verified against its hash.
    local_config = (run / "model" / "config.json").read_text()
    salt = json.loads(local_config)["provenance"]["salt"]
    names = [f"{prefix}55{number}1" for prefix in ("video:mrn", "patient:Mrn") for number in range(3)]
    name_hashes = [hashlib.sha256(f"{salt}:{name}".encode()).hexdigest()[:16] for name in names]
    assert sum(name_hash in local_config for name_hash in name_hashes) == 4
    assert not any(name_hash.encode() in uploaded_bytes for name_hash in name_hashes)


@pytest.mark.slow
def test_published_model_detects_data_leakage(repo, frames, tmp_path):
    assert "Shares videos" in surgzoo.evaluate("hf-hub:lab/net", frames, split="all")["caveats"][0]
    other_data = write_dataset(tmp_path, values=(0, 10, 20), seed=5)
    assert surgzoo.evaluate("hf-hub:lab/net", other_data)["caveats"] == [NAMES_WITHHELD_CAVEAT]


@pytest.mark.parametrize("path", ["/data/ward/x.pth", "~/x.pth", r"C:\Users\me", "see ../ward/notes", r"\\nas\ward"])
def test_push_raises_for_a_local_path_in_the_config(hub, model_directory, path):
    edit_training_record(model_directory, credit=path)
    with pytest.raises(ConfigError, match=r"config\.training\.credit contains a local path"):
        surgzoo.push(model_directory, "lab/net")
    assert not hub.repos


def test_push_accepts_slashes_that_are_not_paths(hub, model_directory):
    edit_training_record(model_directory, credit="Smith et al., 2020/21, and/or https://doi.org/10.1/x")
    assert surgzoo.push(model_directory, "lab/net", dry_run=True).files


def test_push_raises_for_a_symlinked_card(hub, model_directory, tmp_path):
    (tmp_path / "private.txt").write_text("private text")
    (model_directory / "README.md").unlink()
    (model_directory / "README.md").symlink_to(tmp_path / "private.txt")
    with pytest.raises(SurgzooError, match="is a symlink"):
        surgzoo.push(model_directory, "lab/net")


@pytest.mark.slow
def test_push_raises_for_an_invalid_model_or_target(hub, run):
    foreign_repo = hub.repos["lab/bert"] = Repo(private=True)
    foreign_repo.commit({"config.json": b"{}"})
    cases = [
        (run, "lab/bert", "another library"),
        (surgzoo.create("unet_test_resnet"), "lab/net", "untrained"),
        (run, "net", "ORG/NAME"),
        (run, "lab/net@v1", "main branch"),
    ]
    for model, repo_id, message in cases:
        with pytest.raises(SurgzooError, match=message):
            surgzoo.push(model, repo_id)
    assert list_upload_requests(hub) == []
    assert len(foreign_repo.commits) == 2


@pytest.mark.slow
def test_push_keeps_local_and_remote_card_edits(hub, run, model_directory):
    edit_card(model_directory, "## Usage", "Made by our lab.\n\n## Usage")
    surgzoo.push(model_directory, "lab/net")
    repo = hub.repos["lab/net"]
    repo.commit({"README.md": repo.files["README.md"].replace(b"## License", b"## Thanks\n\nTo all.\n\n## License")})
    for model in (model_directory, run / "last", "hf-hub:lab/net"):
        surgzoo.push(model, "lab/net")
        card = repo.files["README.md"].decode()
        assert [card.count(text) for text in ("Made by our lab.", "## Thanks\n\nTo all.", "Epoch ")] == [1, 1, 1]


def test_push_does_not_modify_the_model_directory(hub, model_directory):
    expected = read_all_files(model_directory)
    surgzoo.push(model_directory, "lab/net")
    assert read_all_files(model_directory) == expected


@pytest.mark.slow
def test_usage_example_of_the_published_card_runs(repo, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, _ = create_scene(99)
    Image.fromarray(image).save("frame.png")
    code = re.search(r"```python\n(.*?)```", repo.files["README.md"].decode(), re.DOTALL)[1]
    namespace = {}
    exec(code, namespace)
    assert np.array_equal(namespace["mask"], surgzoo.load(run).predict(image))


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
def test_invalid_metadata_is_reported_before_a_repo_is_created(hub, model_directory, cli, flags):
    edit_card(model_directory, "license: unknown", "license: ours\nlicense_name: Our Terms")
    output = cli("push", model_directory, "lab/net", *flags, fails=True)
    assert '"license" must be one of' in output
    assert '"license_name" fails to match' in output
    assert hub.repos == {}


@pytest.mark.slow
def test_dry_run_validates_metadata_from_the_published_card(repo, run):
    repo.commit({"README.md": repo.files["README.md"].replace(b"license: unknown", b"license: ours")})
    with pytest.raises(HubError, match='"license" must be one of'):
        surgzoo.push(run, "lab/net", dry_run=True)


def test_dry_run_sends_no_text_names_or_scores(hub, model_directory):
    edit_training_record(model_directory, dataset="WardSeven", scores={"mean_iou": 0.4321})
    edit_card(model_directory, "## Usage", "OurNote\n\n## Usage")
    result = surgzoo.push(model_directory, "lab/net", dry_run=True)
    for private_text in (b"WardSeven", b"wardseven", b"class_10", b"0.4321", b"OurNote"):
        assert private_text in result.files["README.md"]
        assert private_text not in hub.received_bytes
    ((content, headers),) = hub.validation_requests
    assert "model-index" in content
    assert "Authorization" not in headers
    assert "The Hub accepts the model card's metadata." in result.notes


def test_dry_run_reports_validation_warnings(hub, run):
    hub.responses[VALIDATION_REQUEST] = make_json_response({"warnings": [{"message": "unusual pipeline tag"}]})
    assert "unusual pipeline tag" in surgzoo.push(run, "lab/net", dry_run=True).notes[-1]


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["offline", "server error", "login page", "no connection"])
def test_dry_run_reports_skipped_validation(hub, run, cli, monkeypatch, failure):
    monkeypatch.delenv("HF_TOKEN")
    if failure == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    elif failure == "no connection":
        hub.close()
    else:
        hub.responses["/"] = Response(503 if failure == "server error" else 200, b"<html>")
    output = cli("push", run.path, "lab/net", "--dry-run")
    assert "metadata was not validated" in output
    assert "Nothing was uploaded" in output


def test_push_creates_no_repo_when_validation_is_unavailable(hub, run):
    hub.responses[VALIDATION_REQUEST] = make_error_response(503, "maintenance")
    with pytest.raises(HubError, match="HTTP 503: maintenance"):
        surgzoo.push(run, "lab/net")
    assert hub.repos == {}
