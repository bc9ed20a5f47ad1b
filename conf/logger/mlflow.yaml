_target_: pytorch_lightning.loggers.MLFlowLogger
experiment_name: sparker
tracking_uri: null  # mlflow/mlflow.db in the output directory; or a server's address
run_name: null  # the overrides
tags: null  # in a sweep, its name
