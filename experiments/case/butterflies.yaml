# @package _global_
defaults:
  - override /data: butterflies
  - override /encoder: clip

data: {anomaly: hybrid, signal: 70}
