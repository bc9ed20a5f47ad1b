# @package _global_
defaults:
  - override /data: dante
  - override /encoder: mbert

data: {anomaly: pinocchio, signal: 80}
