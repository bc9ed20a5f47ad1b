# @package _global_
defaults:
  - override /data: imagenet_textures
  - override /encoder: image_views
