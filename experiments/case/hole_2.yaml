# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 2, ordinary: correlated, anomaly: hole, size: 0.05, reference: 3000, background: 1000}
