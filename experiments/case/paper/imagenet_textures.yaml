# @package _global_
defaults:
  - override /data: imagenet_textures
  - override /encoder: resnet18
  - override /model: paper

model: {steps: 40000, learning_rate: 0.01, l2: 0, clip: 10000}
