# Scheikl et al. (2020): 12 networks x 3 losses x a trainable or frozen encoder, excluding the frozen U-Net.
# The paper splits frames at random, so data leakage inflates its scores. `--set split=random` reproduces that.
title: Networks and losses for laparoscopy
settings: {recipe: laparoscopy}
grid:
  model:
    - unet2015
    - ternausnet_vgg11
    - ternausnet_vgg16
    - fcn32s_vgg16
    - fcn16s_vgg16
    - fcn8s_vgg16
    - linknet_resnet18
    - linknet_resnet34
    - linknet_resnet50
    - linknet_resnet101
    - linknet_resnet152
    - segnet_vgg16_bn
  loss: [soft_jaccard, generalized_dice, ce]
  freeze_encoder: [5, 500] # in epochs; 500 is the maximum training length, so the encoder stays frozen
exclude:
  - {model: unet2015, freeze_encoder: 500}
seeds: 7
