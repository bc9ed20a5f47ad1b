_target_: sparker.encoders.huggingface.ImageModel
name: facebook/dinov2-small
pooling: first
layers: null
