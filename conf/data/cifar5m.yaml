_target_: sparker.data.applications.cifar5m.Cifar5m
root: ${datasets}/cifar5m
reference: 1800
background: 1200
signal: 63
anomaly: frog  # a class of the real images, or all
among: generated  # or real, of the other classes
