# @package _global_
defaults:
  - override /data: butterflies
  - override /encoder: clip
  - override /model: paper

model: {steps: 100000, learning_rate: 0.01, l2: 1.0e-4, clip: 200}
