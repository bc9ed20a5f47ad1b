# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 16, ordinary: correlated, anomaly: stretch, size: 1.3, active: 4}
