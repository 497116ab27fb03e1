# Table III of the DeepPyram paper, which trains one binary model per class. `--set keep=CLASS` reproduces that.
title: The modules of DeepPyram
settings: {recipe: deeppyram, model: deeppyram_vgg16}
variants: # the first variant is the baseline
  baseline: {head: plain, decoder_args: {context: none, fusion: double_conv}}
  PVF: {head: plain, decoder_args: {fusion: double_conv}}
  DPR: {head: plain, decoder_args: {context: none}}
  PVF + DPR: {head: plain}
  PVF + DPR + Pyramid Loss: {head: pyramid}
best_of:
  lr: [0.0002, 0.0005, 0.001]
