import pytest
import torch
from torch.nn import functional as F

import surgzoo
from support.builders import TINY_SETTINGS, create_trained_model, write_dataset
from surgzoo import SurgzooError
from surgzoo.classes import Class, ClassTable
from surgzoo.errors import ConfigError
from surgzoo_plugins.superlabel import SuperLabelHead

GROUPED_MANIFEST = """
classes:
  - {name: background, value: 0}
  - {name: shaft, value: 1, group: tool}
  - {name: jaw, value: 2, group: Tool}
"""


def create_model(head="superlabel", groups=((0,), (1, 2)), num_classes=3):
    return surgzoo.create("unet_test_resnet", num_classes=num_classes, head=head, head_args={"groups": groups})


def compute_probabilities(logits):
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    return logits.softmax(1)


@pytest.fixture
def saved_model(tmp_path):
    create_trained_model(num_classes=3, head="superlabel", head_args={"groups": [[0], [1, 2]]}).save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["dice", "superlabel"])
def test_loss_matches_the_authors_code(name):
    class_logits = torch.tensor([[2.0, 0, -1], [0, 1, 0], [-1, 0, 2], [1, 1, 0]]).T.reshape(1, 3, 2, 2)
    group_logits = torch.tensor([[1.0, 0], [0, 1], [-1, 1], [0, 0]]).T.reshape(1, 2, 2, 2)
    outputs = {"logits": torch.randn_like(class_logits), "sub": class_logits, "super": group_logits}
    loss = surgzoo.create_loss(name, model=create_model())
    assert loss(outputs, torch.tensor([[[0, 1], [2, 0]]])).item() == pytest.approx(0.4840, abs=1e-4)


@pytest.mark.parametrize(
    ("num_classes", "groups", "group_ids"), [(3, [[1], [0, 2]], [1, 0, 1]), (1, [[0], [1]], [0, 1])]
)
def test_head_multiplies_class_and_group_probabilities(num_classes, groups, group_ids):
    model = create_model(groups=groups, num_classes=num_classes).eval()
    images = torch.randn(1, 3, 20, 30)
    outputs = model.outputs(images)
    product = compute_probabilities(outputs["sub"]) * outputs["super"].softmax(1)[:, group_ids]
    torch.testing.assert_close(compute_probabilities(model(images)), product / product.sum(1, keepdim=True))


@pytest.mark.parametrize("head", ["pyramid+superlabel", "superlabel+pyramid"])
def test_loss_stacks_with_pyramid_loss_in_either_order(head):
    model = create_model(head)
    target = torch.randint(3, (2, 32, 32))
    class_weights = [1, 2, 5]
    outputs = model.outputs(torch.randn(2, 3, 32, 32))
    pyramid_model = surgzoo.create("unet_test_resnet", head="pyramid")
    pyramid_loss = surgzoo.create_loss("ce", pyramid_model, class_weights=class_weights)
    expected = pyramid_loss(outputs | {"logits": outputs["sub"]}, target)
    expected += 0.2 * F.cross_entropy(outputs["super"], (target > 0).long())
    loss = surgzoo.create_loss("ce", model, class_weights=class_weights, super_weight=0.2)
    torch.testing.assert_close(loss(outputs, target), expected)


@pytest.mark.parametrize("groups", [[], [[0, 1, 2]], [[0], [1]], [[0, 1], [1, 2]], [[0], [1, 2], []], [[0], [1, 3]]])
def test_head_raises_unless_groups_partition_the_classes(groups):
    with pytest.raises(ConfigError, match="each class id from 0 to 2"):
        create_model(groups=groups)


def test_plain_head_drops_the_saved_groups(saved_model):
    model = surgzoo.create(saved_model, head="plain").eval()
    images = torch.randn(1, 3, 32, 32)
    assert model.config.head_args == {}
    assert model.trained
    torch.testing.assert_close(model(images), surgzoo.load(saved_model).outputs(images)["sub"])
    assert surgzoo.create(saved_model, head="plain", num_classes=5)(images).shape[1] == 5


def test_plain_head_raises_for_explicit_groups(saved_model):
    with pytest.raises(SurgzooError, match=r"option of the head 'plain'.*groups"):
        surgzoo.create(saved_model, head="plain", head_args={"groups": [[0], [1, 2]]})


def test_added_wrapper_keeps_the_groups_and_the_logits(saved_model):
    model = surgzoo.create(saved_model, head="pyramid+superlabel", head_args={"kernel_size": 1}).eval()
    images = torch.randn(1, 3, 32, 32)
    assert model.config.head_args == {"groups": [[0], [1, 2]], "kernel_size": 1}
    torch.testing.assert_close(model(images), surgzoo.load(saved_model)(images))


@pytest.mark.parametrize(("jaw_group", "expected"), [(None, [[1], [0, 2]]), ("tool", [[0, 1], [2]])])
def test_resolve_args_infers_auto_groups(jaw_group, expected):
    class_table = ClassTable((Class("liver"), Class("background"), Class("jaw", group=jaw_group)))
    assert SuperLabelHead.resolve_args({"groups": "auto"}, class_table) == {"groups": expected}


@pytest.mark.slow
def test_train_resolves_groups_from_the_manifest_or_class_names(tmp_path):
    data = write_dataset(tmp_path / "data")

    def train_and_get_groups(run_name, **overrides):
        settings = TINY_SETTINGS | {"recipe": "superlabel", "size": "32x32"} | overrides
        run = surgzoo.train(data=data, out=tmp_path / run_name, **settings)
        return surgzoo.load(run).config.head_args["groups"]

    with pytest.raises(SurgzooError, match=r"`group` in dataset\.yaml"):
        train_and_get_groups("ungrouped")
    (data / "dataset.yaml").write_text(GROUPED_MANIFEST)
    assert train_and_get_groups("manifest") == [[0], [1, 2]]
    assert train_and_get_groups("named", head_args={"groups": [["background", "jaw"], ["shaft"]]}) == [[0, 2], [1]]
    assert train_and_get_groups("fine_tuned", model=tmp_path / "named", recipe="default") == [[0, 2], [1]]
    with pytest.raises(SurgzooError, match="'shaft'"):
        train_and_get_groups("misspelled", head_args={"groups": [["background", "jaw"], ["shafts"]]})
