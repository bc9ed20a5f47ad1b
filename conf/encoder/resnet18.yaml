_target_: sparker.encoders.vision.TorchVision
architecture: resnet18
weights: timm/resnet18.a1_in1k
layers: null
