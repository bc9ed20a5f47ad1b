defaults: [paper, _self_]
kernels: 20
cells: true
