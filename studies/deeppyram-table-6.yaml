# Table VI of the DeepPyram paper, which trains one binary model per class. `--set keep=CLASS` reproduces that.
title: Upsampling in DeepPyram
settings: {recipe: deeppyram, model: deeppyram_vgg16}
variants: # the first variant is the baseline
  bilinear: {}
  transposed: {decoder_args: {upsample: transposed}}
  pixel shuffle: {decoder_args: {upsample: pixel_shuffle}}
best_of:
  lr: [0.0002, 0.0005, 0.001]
