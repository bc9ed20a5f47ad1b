# @package _global_
defaults:
  - override /data: cifar5m
  - override /encoder: image_views
