defaults: [paper, _self_]
kernels: 2
cells: true
