# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 40, ordinary: correlated, anomaly: strays, size: 1.6}
