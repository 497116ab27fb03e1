# An ablation of Pyramid Loss, PVF, DPR and Super-Label: each is added to one small network, with the default recipe.
title: Four ideas on a small network
settings: {model: deeppyram_resnet18, size: 160x288, epochs: 15}
variants: # the first variant is the baseline
  baseline: {head: plain, decoder_args: {context: none, fusion: double_conv}}
  Pyramid Loss: {head: pyramid, decoder_args: {context: none, fusion: double_conv}}
  PVF: {head: plain, decoder_args: {fusion: double_conv}}
  DPR: {head: plain, decoder_args: {context: none}}
  PVF + DPR: {head: plain}
  Super-Label: {head: superlabel, head_args: {groups: auto}, decoder_args: {context: none, fusion: double_conv}}
folds: 3
seeds: 2
