defaults: [paper, _self_]
kernels: 50
cells: true
