"""Importing checkpoints in the original authors' layouts."""

import pickle

import pytest
import torch

import surgzoo


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ternausnet_vgg11", marks=pytest.mark.slow),
        pytest.param("ternausnet_vgg16", marks=pytest.mark.slow),
        "linknet_resnet34",
    ],
)
@pytest.mark.parametrize("is_wrapped", [pytest.param(False, marks=pytest.mark.slow), True])
def test_imported_ternaus_checkpoint_matches_reference_logits(oracle, name, is_wrapped, tmp_path):
    reference = oracle(name)
    checkpoint = reference.state_dict()
    if is_wrapped:  # checkpoints from before PyTorch 0.4.1 also lack `num_batches_tracked`
        weights = {f"module.{key}": tensor for key, tensor in checkpoint.items() if "num_batches" not in key}
        checkpoint = {"model": weights, "epoch": 2, "step": 9}
    torch.save(checkpoint, tmp_path / "original.pt")
    surgzoo.import_checkpoint(tmp_path / "original.pt", name, tmp_path / "model")
    model = surgzoo.load(tmp_path / "model")
    assert reference.error(model(reference.input())) < 1e-4
    assert model.config.mean == (0.485, 0.456, 0.406)


@pytest.mark.slow
def test_imported_deeppyram_checkpoint_matches_reference_logits(oracle, cli, tmp_path):
    reference = oracle("deeppyram_vgg16")
    torch.save(reference.state_dict(), tmp_path / "original.pth")
    cli("import", tmp_path / "original.pth", "--model", "deeppyram_vgg16", "--out", tmp_path / "model")
    model = surgzoo.load(tmp_path / "model")
    with torch.no_grad():
        assert reference.error(model(reference.input())) < 1e-4
    assert model.config.mean == (0, 0, 0)
    assert model.config.std == (1, 1, 1)
    assert model.config.size == (512, 512)
    assert model.config.head == "pyramid"
    assert model.trained


@pytest.mark.parametrize(("num_classes", "has_pyramid_heads"), [(1, False), (4, True)])
@pytest.mark.slow
def test_deeppyram_import_uses_plain_head_without_usable_pyramid_heads(
    oracle, tmp_path, num_classes, has_pyramid_heads
):
    tensors = oracle("deeppyram_vgg16").state_dict()
    tensors |= {"outc.conv.weight": torch.randn(num_classes, 32, 1, 1), "outc.conv.bias": torch.randn(num_classes)}
    weights = {
        f"module.{key}": tensor for key, tensor in tensors.items() if has_pyramid_heads or not key.startswith("mask")
    }
    torch.save({"model": weights, "epoch": 3}, tmp_path / "original.pth")
    model = surgzoo.import_checkpoint(tmp_path / "original.pth", "deeppyram")
    assert model.config.head == "plain"
    assert model.config.num_classes == num_classes
    assert torch.equal(model.head.classifier.weight, tensors["outc.conv.weight"])


@pytest.mark.slow
def test_import_reports_missing_tensors(oracle, cli, tmp_path):
    tensors = dict(oracle("deeppyram_vgg16").state_dict())
    del tensors["up2.conv.conv0.bias"]
    torch.save(tensors, tmp_path / "partial.pth")
    output = cli("import", tmp_path / "partial.pth", "--model", "deeppyram", "--out", tmp_path / "model", fails=True)
    assert "1 tensor missing" in output
    assert not (tmp_path / "model").exists()


def test_import_does_not_execute_pickled_code(cli, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    (tmp_path / "pickled.pth").write_bytes(pickle.dumps({"model": Payload()}, protocol=2))
    output = cli("import", tmp_path / "pickled.pth", "--model", "deeppyram", "--out", tmp_path / "model", fails=True)
    assert "could run code" in output
    assert not (tmp_path / "executed").exists()


def test_import_rejects_another_layout_and_a_non_empty_output_directory(cli, tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    arguments = ("import", tmp_path / "other.pth", "--model", "deeppyram", "--out")
    assert "not in the layout" in cli(*arguments, tmp_path / "model", fails=True)
    assert "not empty" in cli(*arguments, tmp_path, fails=True)
