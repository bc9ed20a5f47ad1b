# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 32, ordinary: correlated, anomaly: clumps, size: 0.6}
