_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null  # the job's output directory
name: tensorboard
default_hp_metric: false
