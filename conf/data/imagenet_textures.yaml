_target_: sparker.data.applications.imagenet_textures.ImageNetTextures
root: ${datasets}/imagenet_textures
reference: 600
background: 400
signal: 21
anomaly: striped
