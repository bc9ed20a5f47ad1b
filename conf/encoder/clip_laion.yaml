# Not tested with its real weights.
_target_: sparker.encoders.vision.OpenClip
architecture: ViT-B-32
weights: laion2b_s34b_b79k
layers: null
