# @package _global_
defaults:
  - override /data: mixture
  - override /task: surface
  - override /logger: none

seed: 2027
expected: ${data.background}
data: {anomaly: bulk, signal: 300}
