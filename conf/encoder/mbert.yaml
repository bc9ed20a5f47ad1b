_target_: sparker.encoders.huggingface.TextModel
name: google-bert/bert-base-multilingual-cased
pooling: auto
layers: null
