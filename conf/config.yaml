# The defaults are the dataclasses in sparker.core.config and sparker.cli.config.
defaults:
  - command
  - data: files
  - encoder: identity
  - model: default
  - task: test
  - trainer: null
  - callbacks: null
  - logger: csv
  - _self_
  - experiment: null
  - case: null
  - table: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${output}/sweep_${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: .
  callbacks:
    validate:
      _target_: sparker.cli.main.ValidationCallback
    collect:
      _target_: sparker.cli.main.SweepCallback
  job:
    name: sparker
    chdir: false
  help:
    template: |
      Test whether an inspected sample differs from a reference sample, and locate the difference.

        sparker                                       run the built-in example
        sparker reference=a.csv inspected=b.csv       test two files: CSV, Excel, Parquet, ROOT, HDF5, ...
        sparker reference=ok/ inspected=new/ encoder=clip     test two directories of images
        sparker experiment=exponential task=power     measure power on a benchmark
        sparker -m experiment=mixture seed=0,1,2      sweep
        sparker plugins=my_module model=my_name       use a statistic that my_module.py registers
        sparker table=power_1d                        regenerate a table of the paper

      Choose with group=option:

      $APP_CONFIG_GROUPS
      Set with key=value, such as toys=9999, model.kernels=10 or columns=[pt,eta]:

      $CONFIG
      For Hydra's options, see --hydra-help.
