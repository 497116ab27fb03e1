# A fast model, the standard U-Net and two large models, at a resolution that a CPU can train.
# The default recipe applies unless a variant names another.
title: Leaderboard
settings: {size: 160x288, epochs: 15}
baseline: U-Net
variants:
  ConvNeXt: {recipe: best}
  DINOv2: {model: segformer_vit_small_patch14_dinov2}
  LinkNet: {model: linknet_resnet18}
  U-Net: {model: unet_resnet18}
