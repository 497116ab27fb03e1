"""Each architecture's parameter count, against its paper or its reference implementation."""

import pytest

from support.builders import count_parameters

PLAIN_HEAD = {"head": "plain"}
SUPERLABEL_HEAD = {
    "num_classes": 12,
    "head": "superlabel",
    "head_args": {"groups": [[0, 4, 5, 10], [1, 2, 3, 6, 7, 8, 9, 11]]},
}
QUICK_MODELS = {"deeppyram_vgg16", "linknet", "unet"}  # the other rows are marked slow


def wrap_decoder_args(**decoder_args):
    return {"decoder_args": decoder_args}


PARAMETER_COUNTS = [
    ("deeppyram_vgg16", {}, 23_624_660),
    ("deeppyram", PLAIN_HEAD, 23_620_625),
    ("deeppyram", {"head_args": {"kernel_size": 1}}, 23_621_076),
    ("deeppyram", PLAIN_HEAD | wrap_decoder_args(context={"name": "pvf", "maps": False}), 23_446_545),
    ("deeppyram", PLAIN_HEAD | wrap_decoder_args(context="none"), 23_174_865),
    ("deeppyram", PLAIN_HEAD | wrap_decoder_args(fusion="double_conv"), 22_998_401),
    ("deeppyram", PLAIN_HEAD | wrap_decoder_args(context="none", fusion="double_conv"), 22_552_641),
    ("deeppyram", wrap_decoder_args(fusion="aspp_plus"), 23_002_436),
    ("deeppyram", wrap_decoder_args(context="ppm"), 23_440_980),
    ("deeppyram", wrap_decoder_args(upsample="transposed"), 25_018_260),
    ("deeppyram", wrap_decoder_args(upsample="pixel_shuffle"), 36_162_260),
    ("deeppyram_vgg19", {}, 28_934_356),
    ("deeppyram_resnet34", {}, 25_770_196),
    ("deeppyram_resnet50.tv_in1k", {}, 85_522_900),
    ("deeppyrampp", {}, 28_489_433),
    ("deeppyramidplus", {}, 33_571_989),
    ("deeppyramidplus_resnet34", {}, 32_402_197),
    ("deeppyramidplus_resnet50", {}, 110_062_741),
    ("unetpp", {}, 24_243_649),
    ("unetpp", {"head": "deep_supervision"}, 24_243_748),
    ("unetpp", wrap_decoder_args(upsample="bilinear"), 21_374_337),
    ("cpfnet", {}, 30_650_724),
    ("barnet", {}, 24_501_853),
    ("paanet", {}, 22_432_673),
    ("dunet", {}, 31_987_819),
    ("multiresunet", {}, 7_251_320),
    ("cenet", {}, 29_003_093),
    ("raunet", {}, 22_143_265),
    ("fednet", {}, 59_527_937),
    ("pspnet", {}, 22_270_369),
    ("segnet", {}, 29_443_585),
    ("segnet", {"num_classes": 6}, 29_446_470),
    ("unet", {}, 17_262_977),
    ("unet", wrap_decoder_args(fusion={"name": "double_conv", "bias": False}), 17_262_977),
    # The option overrides the decoder's `bias=False`, and adds one bias for each output channel of 8 convolutions.
    ("unet", wrap_decoder_args(fusion={"name": "double_conv", "bias": True}), 17_262_977 + 1_472),
    ("unet2015", {}, 31_031_745),
    ("ternausnet", {}, 25_364_513),
    ("ternausnet_vgg16", {"num_classes": 6}, 32_202_502),
    ("ternausnet_vgg11", wrap_decoder_args(upsampling="transposed3"), 22_927_393),
    ("ternausnet_vgg16", wrap_decoder_args(upsampling="bilinear"), 29_306_465),
    ("fcn32s", {}, 134_268_737),
    ("fcn16s", {}, 134_266_194),
    ("fcn8s", {}, 134_265_699),
    ("fcn32s", {"num_classes": 6}, 134_432_582),
    ("fcn16s", {"num_classes": 6}, 134_325_644),
    ("fcn8s", {"num_classes": 6}, 134_300_114),
    ("linknet", {}, 21_794_721),
    ("linknet_resnet18", {"num_classes": 6}, 11_687_206),
    ("linknet_resnet50", {}, 31_270_785),
    ("linknet_resnet101", {}, 50_262_913),
    ("linknet_resnet152", {}, 65_906_561),
    ("albunet", SUPERLABEL_HEAD, 74_077_006),
    ("deeplabv3plus", SUPERLABEL_HEAD, 60_633_774),
    # Each 3x3 layer from C to 256 channels has 9·C + C·256 weights instead of 9·C·256.
    ("deeplabv3plus", wrap_decoder_args(separable=True), 59_339_169 - (3 * 2048 + 304 + 256) * (8 * 256 - 9)),
]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [pytest.param(*row, marks=() if row[0] in QUICK_MODELS else pytest.mark.slow) for row in PARAMETER_COUNTS],
    ids=lambda value: str(value)[:40],
)
def test_parameter_count_matches_reference(name, options, expected):
    assert count_parameters(name, **options) == expected
