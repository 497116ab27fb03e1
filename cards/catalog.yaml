# The official models, which `surgzoo release` trains and publishes. docs/hub.md describes the keys.
#
# `min_foreground_iou` is a threshold that catches a failed run, not an expected score. No model has been trained with
# these settings or scored on its test set yet, so NO MINIMUM HAS BEEN REACHED BY A RUN. Raise each one to just under
# the lower confidence bound of its first release.
models:
  # The minimum is a judgment. The paper's 86.76% is a mean over binary tasks on other cataract datasets, and no
  # published score on Cataract-1K could be verified.
  deeppyram_vgg16.cataract1k:
    dataset: cataract1k
    task: anatomy # cornea, pupil, lens and instrument
    recipe: deeppyram
    min_foreground_iou: 0.70

  # The two minimums are judgments, about 20 points under the binary instrument IoU that the README of
  # ternaus/robot-surgery-segmentation reports on EndoVis 2017: 81.14% for TernausNet-11 and 82.36% for LinkNet-34.
  # Cataract instruments are thinner. EndoVis 2017 is not used, since its license is unverified and most of its test
  # sequences continue training videos.
  ternausnet_vgg11.cataract1k_binary:
    dataset: cataract1k
    task: binary # any instrument
    recipe: default
    min_foreground_iou: 0.60

  linknet_resnet34.cataract1k_binary:
    dataset: cataract1k
    task: binary
    recipe: default
    min_foreground_iou: 0.60

  # The minimum is the lower confidence bound of a measurement, rounded down: 45.2% (95% CI 35.8 to 54.7) on the
  # official validation set, after 15 epochs at 160x288. That is another split, size and length than the release's.
  unet_resnet18.endoscapes:
    dataset: endoscapes # CC BY-NC-SA 4.0, so the weights are non-commercial
    recipe: default
    min_foreground_iou: 0.35
