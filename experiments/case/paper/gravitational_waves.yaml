# @package _global_
defaults:
  - override /data: gravitational_waves
  - override /encoder: resnet1d
  - override /model: paper

model: {steps: 100000, learning_rate: 0.01, l2: 1, clip: 100}
