_target_: sparker.encoders.huggingface.TextModel
name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
pooling: auto
layers: null
