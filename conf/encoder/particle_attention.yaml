defaults:
  - particle_set
  - _self_

width: 32
heads: 2
steps: 1000
