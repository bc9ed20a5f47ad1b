# Not tested with its real weights.
_target_: sparker.encoders.vision.OpenClip
architecture: hf-hub:imageomics/bioclip
weights: null
layers: null
