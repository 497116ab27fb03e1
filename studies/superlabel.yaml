# Li, Ding and Zheng's Super-Label on its two base networks, with Mini-Data and the poster's two other splits.
# `groups: auto` uses the dataset's class groups, or else background versus foreground.
title: Super-Label and Mini-Data
settings: {recipe: superlabel}
variants:
  DeepLabV3+: {model: deeplabv3plus_resnet101, head: deeplab}
  DeepLabV3+ with Super-Label: {model: deeplabv3plus_resnet101, head_args: {groups: auto}}
  AlbuNet: {model: albunet_resnet34, head: plain}
  AlbuNet with Super-Label: {model: albunet_resnet34, head_args: {groups: auto}}
grid:
  split: [mini-data, random, video]
