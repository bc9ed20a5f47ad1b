defaults: [nystrom, _self_]
centres: 10
