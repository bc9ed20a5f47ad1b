# @package _global_
defaults:
  - override /data: butterflies
  - override /encoder: image_views
