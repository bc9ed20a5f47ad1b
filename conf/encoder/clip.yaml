_target_: sparker.encoders.vision.OpenClip
architecture: ViT-B-32-quickgelu  # OpenAI's weights need this activation
weights: openai
layers: null
