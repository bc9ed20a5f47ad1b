# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 50, ordinary: independent, anomaly: clump, size: 0.1, active: 1}
