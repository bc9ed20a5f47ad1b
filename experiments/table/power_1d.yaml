# @package _global_
defaults:
  - override /data: exponential
  - override /task: power
  - override /logger: none

seed: 2027
toys: 299
expected: ${data.background}
data: {fresh_toys: true}
table:
  title: Power in 1D.
  across: data.anomaly
  paper:
    paper: {bulk: 0.92, tail: 0.80, extreme: 0.86, excess: 0.94}
    paper_m2: {bulk: 0.94, tail: 0.67, extreme: 0.62, excess: 0.98}
    paper_m5: {bulk: 0.92, tail: 0.80, extreme: 0.86, excess: 0.94}
    paper_m20: {bulk: 0.83, tail: 0.74, extreme: 0.82, excess: 0.92}
    paper_m50: {bulk: 0.85, tail: 0.76, extreme: 0.86, excess: 0.95}
    energy: {bulk: 0.67, tail: 0.08, extreme: 0.10, excess: 0.90}
    nystrom_10: {bulk: 0.95, tail: 0.17, extreme: 0.07, excess: 0.98}
    nystrom: {bulk: 1.00, tail: 0.08, extreme: 0.07, excess: 1.00}
    knn_test: {bulk: 0.41, tail: 0.22, extreme: 0.18, excess: 0.16}
    knn_distance: {bulk: 0.09, tail: 0.55, extreme: 0.82, excess: 0.69}
    som_error: {bulk: 0.10, tail: 0.64, extreme: 0.63, excess: 0.75}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: default,paper,paper_m2,paper_m5,paper_m20,paper_m50,energy,nystrom_10,nystrom,knn_test,knn_distance,som_error,som_counts
      data.anomaly: bulk,tail,extreme,excess
