# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 2048, ordinary: embedding, anomaly: clump, size: 0.75, reference: 1500}
