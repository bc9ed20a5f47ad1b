# @package _global_
defaults:
  - override /data: dante
  - override /encoder: mbert
  - override /model: paper

model: {steps: 100000, learning_rate: 0.01, l2: 1.0e-3, clip: 500}
