# @package _global_
defaults:
  - override /data: mixture

expected: ${data.background}
data: {anomaly: bulk, reference: 30000}
