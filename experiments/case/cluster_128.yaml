# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 128, ordinary: embedding, anomaly: clump, size: 0.75}
