"""Base classes and shared layers for plugins."""

from surgzoo.nn.base import Decoder, Head, Needs, Outputs, WrapperHead, WrapperLoss
from surgzoo.nn.blocks import Block
from surgzoo.nn.deform_conv import deform_conv, project_taps, sum_taps
from surgzoo.nn.layers import activated, average, conv, conv_bn_relu, join, pool, resize, twice, up, up_conv
from surgzoo.nn.loss import Loss, Pixels
from surgzoo.nn.onednn import TransposedConv, WideConv
from surgzoo.nn.unet import NestedDecoder, UDecoder

__all__ = [
    "Block",
    "Decoder",
    "Head",
    "Loss",
    "Needs",
    "NestedDecoder",
    "Outputs",
    "Pixels",
    "TransposedConv",
    "UDecoder",
    "WideConv",
    "WrapperHead",
    "WrapperLoss",
    "activated",
    "average",
    "conv",
    "conv_bn_relu",
    "deform_conv",
    "join",
    "pool",
    "project_taps",
    "resize",
    "sum_taps",
    "twice",
    "up",
    "up_conv",
]
