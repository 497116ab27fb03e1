# Table V of the DeepPyram paper, which trains one binary model per class. `--set keep=CLASS` reproduces that.
title: Backbones for DeepPyram
settings: {recipe: deeppyram}
variants: # the first variant is the baseline
  VGG16: {model: deeppyram_vgg16}
  VGG19: {model: deeppyram_vgg19}
  ResNet34: {model: deeppyram_resnet34}
  ResNet50: {model: deeppyram_resnet50}
  DeepPyram++: {model: deeppyrampp_vgg16}
best_of:
  lr: [0.0002, 0.0005, 0.001]
