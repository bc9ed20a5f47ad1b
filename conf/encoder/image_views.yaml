defaults:
  - clip
  - _self_

layers: [6, 8, 12]
