# @package _global_
defaults:
  - override /case: cifar_frog
  - override /model: paper_scan
  - override /task: rows
  - override /logger: none

task: {trials: 2, folds: 3}
table:
  title: The share of real frogs among generated images that the ensemble flags, at a false-positive rate of 5%.
  across: model.loss
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.kernels: 2,5,20
      model.softmax: true,false
      model.loss: np,bce,mse
      seed: 0,1,2,3,4
