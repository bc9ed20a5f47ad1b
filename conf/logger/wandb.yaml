_target_: pytorch_lightning.loggers.WandbLogger
save_dir: null  # the job's output directory
project: sparker
entity: null
name: null  # the overrides
group: null  # in a sweep, one name for all its jobs
tags: []
offline: false
