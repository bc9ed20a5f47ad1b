checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  dirpath: null  # checkpoints/ in the job's output directory
  filename: ensemble
