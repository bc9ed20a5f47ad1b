# @package _global_
defaults:
  - override /case: jets
  - override /model: paper_scan
  - override /task: sensitivity
  - override /logger: none

seed: 2027
toys: 99
task: {trials: 10}
table:
  title: Signal rows for 50% power with model.init=scan.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      case: jets,waves,butterflies,textures,cifar_frog,dante_longfellow
