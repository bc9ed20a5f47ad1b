# @package _global_
defaults:
  - override /data: exponential
  - override /task: rows
  - override /logger: none

seed: 2027
expected: ${data.background}
table:
  title: Signal rows flagged, at 5% of background rows, in 1D.
  across: data.anomaly
  paper:
    ecod: {bulk: 0.00, tail: 1.00, extreme: 1.00, excess: 0.27}
    isolation_forest: {bulk: 0.00, tail: 1.00, extreme: 1.00, excess: 0.42}
    knn_distance: {bulk: 0.00, tail: 1.00, extreme: 1.00, excess: 0.45}
    som_error: {bulk: 0.00, tail: 1.00, extreme: 1.00, excess: 0.25}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: default,paper_m5,ecod,isolation_forest,knn_distance,som_error
      data.anomaly: bulk,tail,extreme,excess
