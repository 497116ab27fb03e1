"""Pretrained weights that a card plugin registers by name."""

import json

import numpy as np
import pytest

import surgzoo
from support.builders import create_scene, create_trained_model, have_same_weights
from surgzoo import SurgzooError


@pytest.fixture
def register_weights(install, tmp_path):
    def install_card(package, weights):
        card_path = tmp_path / f"{package}.md"
        card_path.write_text(f"---\nweights: {json.dumps(weights)}\n---\n")
        install(package, f"CARD = {str(card_path)!r}", {"cards": {package: "CARD"}})

    return install_card


@pytest.fixture
def weights(hub, run, register_weights, install):
    """The registered addresses by name. A card that fails to import is installed too, and must have no effect."""
    addresses = {
        "unet_test_resnet.organs": surgzoo.load(run).push_to_hub("lab/net").address,
        "unet_test_resnet.tools": create_trained_model(num_classes=5).push_to_hub("lab/net").address,
        "unet_test_resnet.r160_in1k": "hf-hub:lab/net",
        "linknet_test_resnet": "lab/net",
    }
    register_weights("lab", addresses)
    install("brokencard", "import no_such_module", {"cards": {"broken": "CARD"}})
    hub.requests.clear()
    return addresses


def test_create_loads_registered_weights(weights, run):
    image, _ = create_scene(99)
    mask = surgzoo.create("unet_test_resnet", pretrained=True).predict(image)
    assert np.array_equal(mask, surgzoo.load(run).predict(image))
    assert len(np.unique(mask)) == 3
    assert surgzoo.create("unet_test_resnet.tools", pretrained=True).config.num_classes == 5
    assert not surgzoo.create("unet_test_resnet", pretrained=True, num_classes=7).trained
    assert not surgzoo.create("unet_test_resnet").trained


@pytest.mark.slow
def test_load_resolves_registered_names(weights, run):
    assert have_same_weights("unet_test_resnet", run)
    assert surgzoo.load("unet_test_resnet.tools").config.num_classes == 5
    assert surgzoo.create("unet_test_resnet.tools").config.num_classes == 5


def test_create_explains_registered_weights_that_are_inaccessible(hub, register_weights):
    register_weights("lab", {"unet_test_resnet.organs": "lab/private"})
    with pytest.raises(SurgzooError, match=r'unet_test_resnet\.organs.*it is private.*pretrained="encoder"'):
        surgzoo.create("unet_test_resnet", pretrained=True)


@pytest.mark.slow
def test_list_weights_returns_the_addresses(weights, cli):
    expected = weights | {"linknet_test_resnet": "hf-hub:lab/net"}
    assert expected.items() <= surgzoo.list_weights().items()
    assert f"unet_test_resnet.tools  {weights['unet_test_resnet.tools']}" in cli("list", "weights")


@pytest.mark.slow
def test_create_raises_for_weights_of_another_architecture(weights):
    with pytest.raises(SurgzooError, match=r"but it \w+ unet_test_resnet"):
        surgzoo.create("linknet_test_resnet", pretrained=True)


@pytest.mark.slow
def test_train_does_not_use_registered_weights(weights, hub, frames, tmp_path):
    with pytest.raises(SurgzooError, match="weights of 'test_resnet'"):  # the fake Hub has no encoder weights
        surgzoo.train("unet_test_resnet", frames, out=tmp_path / "run")
    with pytest.raises(SurgzooError, match=r"weights of 'test_resnet\.r160_in1k'"):  # also a tag of timm's
        surgzoo.train("unet_test_resnet.r160_in1k", frames, out=tmp_path / "run")
    assert not [request for request in hub.requests if "lab/net" in request]


@pytest.mark.slow
def test_create_raises_if_two_cards_register_a_default(weights, register_weights):
    register_weights("other_lab", {"unet_test_resnet.liver": "other/net"})
    with pytest.raises(SurgzooError, match=r"card 'lab'.*card 'other_lab'"):
        surgzoo.create("unet_test_resnet", pretrained=True)
