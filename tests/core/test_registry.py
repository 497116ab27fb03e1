import pytest
import torch

import surgzoo
from support.builders import TINY_SETTINGS
from surgzoo import SurgzooError, registry

THIRD_PARTY_SOURCE = """
    from torch import nn

    class Last(nn.Module):
        def __init__(self, channels, strides, width: int = 4):
            super().__init__()
            self.projection = nn.Conv2d(channels[-1], width, 1)
            self.channels = [width]
            self.strides = strides[-1:]

        def forward(self, features):
            return [self.projection(features[-1])]

    Loss = nn.CrossEntropyLoss
"""


@pytest.mark.parametrize("kind", registry.KINDS)
def test_every_first_party_plugin_loads(kind):
    names = surgzoo.list_plugins(kind)
    assert names
    assert all(registry.load(kind, name) for name in names)


def test_list_models_filters_by_pattern():
    names = surgzoo.list_models("deeppyram_*")
    assert {"deeppyram_vgg16", "deeppyram_convnext_tiny"} <= set(names)
    assert all(name.startswith("deeppyram_") for name in names)


def test_third_party_plain_modules_train_and_reload(install, frames, tmp_path):
    install("lab", THIRD_PARTY_SOURCE, {"decoders": {"last": "Last"}, "losses": {"torchce": "Loss"}})
    settings = TINY_SETTINGS | {"model": "last_test_resnet", "decoder_args": {"width": "6"}, "loss": "torchce"}
    model = surgzoo.load(surgzoo.train(data=frames, out=tmp_path / "run", **settings))
    assert model.decoder.projection.out_channels == 6
    assert surgzoo.create_loss("torchce").ignore_index == 255


def test_broken_plugin_does_not_affect_other_plugins(install, frames):
    from surgzoo.data import open_dataset

    install("brokenlab", "import no_such_module", {"decoders": {"broken": "X"}, "datasets": {"broken": "X"}})
    assert "broken" in surgzoo.list_plugins("decoder")
    assert surgzoo.create("unet_test_resnet")(torch.randn(2, 3, 32, 32)).shape == (2, 1, 32, 32)
    assert len(open_dataset(frames).frames) == 20
    with pytest.raises(SurgzooError, match=r"brokenlab 1\.0.*no_such_module"):
        surgzoo.create("broken_resnet18")


def test_duplicate_plugin_name_reports_both_distributions(install):
    install("duplicate", THIRD_PARTY_SOURCE, {"decoders": {"unet": "Last"}})
    with pytest.raises(SurgzooError, match=r"duplicate 1\.0 and surgzoo"):
        surgzoo.create("unet_resnet18")


@pytest.mark.parametrize(
    ("name", "options", "hint"),
    [
        ("deepyram_vgg16", {}, "'deeppyram'"),
        ("unet_resnet81", {}, "'resnet18'"),
        ("unet_resnet18.tv_in1", {}, "'resnet18.tv_in1k'"),
        ("unet_hf-hub:org", {}, "Unknown encoder"),
        ("unet_test_resnet", {"head": "piramid"}, "'pyramid'"),
        ("unet_test_resnet", {"head": "plain+linknet"}, "one base head"),
        ("unet_test_resnet", {"head": "pyramid", "head_args": {"kernel": 1}}, "'kernel_size'"),
        ("unet_test_resnet", {"decoder_args": {"contxt": "pvf"}}, "'context'"),
        ("unet_test_resnet", {"decoder_args": {"context": "pfv"}}, "'pvf'"),
        ("unet_test_resnet", {"decoder_args": {"context": "dpr"}}, "fusion='dpr'"),
        ("unet_test_resnet", {"decoder_args": {"context": {"name": "pvf", "map": False}}}, "'maps'"),
        ("unet_test_resnet", {"decoder_args": {"widths": [8]}}, "4 numbers"),
        ("unet_test_resnet", {"encoder_args": {"checkpoint_path": "x"}}, "input_scale"),
        ("unet_test_resnet", {"num_classes": 0}, "between 1 and 255"),
    ],
)
def test_create_suggests_the_nearest_name_or_option(name, options, hint):
    with pytest.raises(SurgzooError, match=hint):
        surgzoo.create(name, **options)


def test_plugin_annotations_may_use_type_checking_imports(install):
    source = """
        from typing import TYPE_CHECKING
        from surgzoo_plugins.losses import CrossEntropy
        if TYPE_CHECKING:
            from uninstalled_package import Weights

        class Lazy(CrossEntropy):
            def __init__(self, label: str = "", weights: Weights | None = None):
                super().__init__()
                self.arguments = label, weights
    """
    install("lazy_plugin", source, {"losses": {"lazy": "Lazy"}})
    assert surgzoo.create_loss("lazy", label="12", weights=[1, 2]).arguments == ("12", [1, 2])
