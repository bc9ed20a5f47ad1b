# @package _global_
defaults:
  - override /data: mixture

expected: ${data.background}
data: {anomaly: ood, reference: 30000}
