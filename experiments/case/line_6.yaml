# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 6, ordinary: correlated, anomaly: line, size: 2, reference: 3000, background: 1000}
