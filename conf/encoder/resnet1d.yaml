_target_: sparker.encoders.networks.ResNet1d
width: 32
depth: 3
dimensions: 8
steps: 1000
learning_rate: 0.003
checkpoint: null
