# @package _global_
defaults:
  - override /data: jets
  - override /encoder: particle_set
