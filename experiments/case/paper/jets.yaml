# @package _global_
defaults:
  - override /data: jets
  - override /encoder: particle_set
  - override /model: paper

model: {steps: 100000, learning_rate: 0.01, l2: 1.0e-3, clip: 100}
