# @package _global_
defaults:
  - override /data: cifar5m
  - override /encoder: resnet18

data: {anomaly: all}
