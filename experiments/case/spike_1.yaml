# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 1, ordinary: skewed, anomaly: clump, size: 0.02, reference: 3000, background: 1000}
