defaults: [paper, _self_]
init: scan
steps: 100
