# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 256, ordinary: embedding, anomaly: unrelated, size: 1}
