# @package _global_
defaults:
  - override /data: mixture

expected: ${data.background}
data: {anomaly: squeezing, reference: 30000, signal: 8000}
