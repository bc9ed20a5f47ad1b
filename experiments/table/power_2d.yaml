# @package _global_
defaults:
  - override /data: mixture
  - override /task: power
  - override /logger: none

seed: 2027
toys: 99
expected: ${data.background}
task: {trials: 50}
data: {fresh_toys: true}
table:
  title: Power in 2D, on a Gaussian mixture that is not the paper's.
  across: data.anomaly
  paper:
    paper_m2: {bulk: 0.25, ood: 0.58}
    paper_m5: {bulk: 0.27, ood: 0.50}
    paper_m20: {bulk: 0.31, ood: 0.22}
    energy: {bulk: 0.08, ood: 0.06, smearing: 0.04, squeezing: 0.10}
    nystrom_60: {bulk: 0.28, ood: 0.18, smearing: 0.21, squeezing: 0.91}
    knn_test: {bulk: 0.11, ood: 0.20, smearing: 0.60, squeezing: 0.26}
    knn_distance: {bulk: 0.08, ood: 0.76, smearing: 0.96, squeezing: 0.00}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: default,paper_m2,paper_m5,paper_m20,energy,nystrom_60,knn_test,knn_distance
      data.anomaly: bulk,ood,smearing,squeezing
