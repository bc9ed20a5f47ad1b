# @package _global_
defaults:
  - override /data: gravitational_waves
  - override /encoder: resnet1d

data: {signal: 8}
