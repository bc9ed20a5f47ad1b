# @package _global_
defaults:
  - override /data: mixture

expected: ${data.background}
