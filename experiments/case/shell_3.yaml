# @package _global_
defaults:
  - override /data: planted

data: {dimensions: 3, ordinary: independent, anomaly: shell, size: 0.8, reference: 3000, background: 1000}
