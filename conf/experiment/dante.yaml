# @package _global_
defaults:
  - override /data: dante
  - override /encoder: text_views
