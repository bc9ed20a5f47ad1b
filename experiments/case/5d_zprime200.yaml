# @package _global_
defaults:
  - override /data: dimuon

expected: ${data.background}
data: {anomaly: zprime200, reference: 24000, background: 8000}
