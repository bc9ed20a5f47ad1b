# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 20, ordinary: skewed, anomaly: shift, size: 0.6}
