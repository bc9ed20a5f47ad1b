_target_: sparker.encoders.vision.TorchVision
architecture: resnet50
weights: timm/resnet50.a1_in1k
layers: null
