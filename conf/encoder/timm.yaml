_target_: sparker.encoders.vision.Timm
name: resnet50.a1_in1k  # any name of timm, a repository on the Hub, or a directory
layers: null
