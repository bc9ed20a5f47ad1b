# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 4, ordinary: skewed, anomaly: clumps, size: 0.15, reference: 3000, background: 1000}
