# @package _global_
defaults:
  - override /data: mixture
  - override /task: rows
  - override /logger: none

seed: 2027
expected: ${data.background}
task: {trials: 6}
table:
  title: Signal rows flagged, at 5% of background rows, in 2D.
  across: data.anomaly
  paper:
    ecod: {bulk: 0.00, ood: 0.00}
    isolation_forest: {bulk: 0.00, ood: 1.00}
    knn_distance: {bulk: 0.05, ood: 1.00}
    som_error: {bulk: 0.06, ood: 1.00}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: default,paper_m5,ecod,isolation_forest,knn_distance,som_error
      data.anomaly: bulk,ood
