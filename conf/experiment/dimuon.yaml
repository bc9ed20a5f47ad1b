# @package _global_
defaults:
  - override /data: dimuon

expected: ${data.background}
