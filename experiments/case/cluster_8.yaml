# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 8, ordinary: correlated, anomaly: clump, size: 0.4}
