defaults:
  - mbert
  - _self_

layers: [2, 4, 6, 8, 10, 12]
