# @package _global_
defaults:
  - override /data: exponential

expected: ${data.background}
data: {anomaly: bulk}
