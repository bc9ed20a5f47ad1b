# @package _global_
defaults:
  - override /case: paper/jets
  - override /logger: none

seed: 2027
toys: 99
table:
  title: The p-value of each application, with the paper's penalty and clip.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      case: paper/gravitational_waves,paper/jets,paper/butterflies,paper/dante,paper/imagenet_textures,paper/cifar5m
