# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 12, ordinary: mixed, anomaly: clump, size: 0.3, active: 5}
