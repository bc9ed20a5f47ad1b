# @package _global_
defaults:
  - override /data: exponential
  - override /model: paper_m5
  - override /task: power
  - override /logger: none

seed: 2027
toys: 499
expected: ${data.background}
task: {trials: 300}
data: {fresh_toys: true, anomaly: extreme}
table:
  title: Power of the paper's model on the extreme tail, by loss and softmax.
  across: model.softmax
  paper:
    np: {"true": 0.86, "false": 0.72}
    bce: {"true": 0.68}
    mse: {"true": 0.61}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.loss: np,bce,mse
      model.softmax: true,false
