# @package _global_
defaults:
  - override /data: mixture

expected: ${data.background}
data: {anomaly: smearing, reference: 30000, signal: 8000}
