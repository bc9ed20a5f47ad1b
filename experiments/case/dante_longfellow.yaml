# @package _global_
defaults:
  - override /data: dante
  - override /encoder: mbert

data: {signal: 20}
