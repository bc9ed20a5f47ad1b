defaults: [paper, _self_]
kernels: 5
cells: true
