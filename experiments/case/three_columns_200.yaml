# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 200, ordinary: independent, anomaly: clump, size: 0.25, active: 3}
