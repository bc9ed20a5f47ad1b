# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 512, ordinary: embedding, anomaly: shift, size: 1}
