_target_: pytorch_lightning.loggers.CSVLogger
save_dir: null  # the job's output directory
name: logs
flush_logs_every_n_steps: 100000
