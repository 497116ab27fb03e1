# Table IV of the DeepPyram paper, which trains one binary model per class. `--set keep=CLASS` reproduces that.
title: Alternatives to the modules of DeepPyram
settings: {recipe: deeppyram, model: deeppyram_vgg16}
variants: # the first variant is the baseline
  DeepPyram: {}
  ASPP+ for DPR: {decoder_args: {fusion: aspp_plus}}
  PPM for PVF: {decoder_args: {context: ppm}}
best_of:
  lr: [0.0002, 0.0005, 0.001]
