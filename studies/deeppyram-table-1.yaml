# Table I of the DeepPyram paper, which trains one binary model per class. `--set keep=CLASS` reproduces that.
title: DeepPyram and its rivals
settings: {recipe: deeppyram}
variants: # the first variant is the baseline
  DeepPyram: {model: deeppyram_vgg16}
  UNet++: {model: unetpp_vgg16, head: plain}
  UNet++/DS: {model: unetpp_vgg16, head: deep_supervision}
  CPFNet: {model: cpfnet_resnet34}
  BARNet: {model: barnet_resnet34}
  PAANet: {model: paanet_resnet34}
  dU-Net: {model: dunet}
  MultiResUNet: {model: multiresunet, loss: ce}
  CE-Net: {model: cenet_resnet34, loss: ce}
  RAUNet: {model: raunet_resnet34}
  FED-Net: {model: fednet_resnet50}
  PSPNet+: {model: pspnet_resnet50, loss: ce}
  SegNet: {model: segnet_vgg16_bn, loss: ce}
  U-Net: {model: unet, loss: ce}
best_of:
  lr: [0.0002, 0.0005, 0.001]
