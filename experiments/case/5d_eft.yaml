# @package _global_
defaults:
  - override /data: dimuon

expected: ${data.background}
data: {anomaly: eft, reference: 24000, background: 8000}
