defaults:
  - resnet1d
  - _self_

width: 16
depth: 1
