import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import surgzoo
from surgzoo.errors import ConfigError
from surgzoo.model.losses import accepts_class_weights, check_loss_name, get_base_loss_name
from surgzoo.nn import Loss

TERM_NAMES = ["ce", "ce_log_dice", "dice", "focal", "lovasz"]


def create_batch(channel_count=3, ignore_index=255):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, channel_count, 8, 8, generator=generator, requires_grad=True)
    target = torch.randint(max(2, channel_count), (2, 8, 8), generator=generator)
    target[:, :2] = ignore_index
    return logits, target


@given(
    weight_by_name=st.dictionaries(st.sampled_from(TERM_NAMES), st.floats(1e-6, 100), min_size=1),
    space=st.sampled_from(["", " "]),
    channel_count=st.integers(1, 3),
)
def test_sum_and_gradient_match_the_separate_terms(weight_by_name, space, channel_count):
    name = f"{space}+{space}".join(f"{weight}{space}*{space}{term}" for term, weight in weight_by_name.items())
    logits, target = create_batch(channel_count)
    actual = surgzoo.create_loss(name)(logits, target)
    expected = sum(weight * surgzoo.create_loss(term)(logits, target) for term, weight in weight_by_name.items())
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, logits), torch.autograd.grad(expected, logits))


def test_options_and_class_weights_go_to_every_term_that_declares_them():
    surgzoo.register("loss", "other_focal", surgzoo.registry.load("loss", "focal"))
    logits, target = create_batch(ignore_index=9)
    class_weights = torch.tensor([1.0, 2, 5])
    loss = surgzoo.create_loss("focal+dice+2*other_focal", class_weights=class_weights, gamma=0, ignore_index=9)
    dice = surgzoo.create_loss("dice", ignore_index=9)(logits, target)
    expected = 3 * F.cross_entropy(logits, target, class_weights, ignore_index=9) + dice
    torch.testing.assert_close(loss(logits, target), expected)


def test_option_that_no_term_declares_raises():
    with pytest.raises(ConfigError, match=r"option of the loss 'focal\+dice': 'gama'. Did you mean 'gamma'"):
        surgzoo.create_loss("focal+dice", gama=1)
    with pytest.raises(ConfigError, match="takes no class_weights"):
        surgzoo.create_loss("dice+lovasz", class_weights=[1, 2])
    assert accepts_class_weights("dice + 0.5*ce")


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("plugin", [nn.CrossEntropyLoss, nn.CrossEntropyLoss(ignore_index=255)])
def test_torch_loss_is_adapted_as_a_term(plugin, channel_count):
    surgzoo.register("loss", "custom", plugin)
    batch = create_batch(channel_count)
    torch.testing.assert_close(surgzoo.create_loss("dice+custom")(*batch), surgzoo.create_loss("ce_dice")(*batch))


def test_term_that_overrides_forward_is_called():
    class SquaredLogits(Loss):
        def forward(self, logits, target):
            return logits.square().mean()

    surgzoo.register("loss", "custom", SquaredLogits)
    logits, target = create_batch()
    expected = F.cross_entropy(logits, target, ignore_index=255) + 2 * logits.square().mean()
    torch.testing.assert_close(surgzoo.create_loss("ce+2*custom")(logits, target), expected)


def test_terms_share_one_softmax():
    loss = surgzoo.create_loss("ce+dice+0.25*lovasz")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], acc_events=True) as profile:
        loss(*create_batch())
    assert [event.name for event in profile.events()].count("aten::log_softmax") == 1


def test_wrapper_heads_apply_the_sum_to_each_output():
    head_args = {"groups": [[0], [1, 2]]}
    model = surgzoo.create("unet_test_resnet", num_classes=3, head="pyramid+superlabel", head_args=head_args)
    batch = model.outputs(torch.randn(2, 3, 32, 32)), torch.randint(3, (2, 32, 32))
    options = {"class_weights": [1, 2, 5], "super_weight": 0.2}
    actual = surgzoo.create_loss("ce + dice", model, **options)(*batch)
    torch.testing.assert_close(actual, surgzoo.create_loss("ce_dice", model, **options)(*batch))
    assert get_base_loss_name("ce + dice", model) == "ce + dice"
    with pytest.raises(ConfigError, match="cannot be a term"):
        surgzoo.create_loss("ce+pyramid", model)


@pytest.mark.parametrize("name", ["ce", "pyramid", "0.5*ce", " ce + 1e-2 * dice "])
def test_check_loss_name_accepts_valid_names(name):
    check_loss_name(name)


@pytest.mark.parametrize("function", [check_loss_name, surgzoo.create_loss])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ce+", "a name in each term"),
        ("ce+0.5*", "a name in each term"),
        ("ce+*dice", "positive weight.*got ''"),
        ("ce+dice*0.5", "positive weight.*got 'dice'"),
        ("ce+0*dice", "positive weight.*got '0'"),
        ("ce+-1*dice", "positive weight.*got '-1'"),
        ("ce+nan*dice", "positive weight.*got 'nan'"),
        ("ce+inf*dice", "positive weight.*got 'inf'"),
        ("ce+2*3*dice", r"positive weight.*got '2\*3'"),
        ("ce+0.5*dise", "Unknown loss 'dise'. Did you mean 'dice'"),
        ("ce+2*ce", "'ce' is repeated"),
        ("ce+pyramid", "'pyramid' belongs to a wrapper head"),
        ("2*pyramid", "'pyramid' belongs to a wrapper head"),
    ],
)
def test_invalid_sum_raises(function, name, message):
    with pytest.raises(ConfigError, match=message):
        function(name)
