_target_: sparker.encoders.networks.ParticleSet
width: 48
depth: 2
heads: 0
dimensions: 8
steps: 1500
learning_rate: 0.003
checkpoint: null
