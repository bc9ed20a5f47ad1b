# @package _global_
defaults:
  - override /data: dimuon
  - override /task: power
  - override /logger: none

seed: 2027
toys: 99
expected: ${data.background}
task: {trials: 50}
data: {fresh_toys: true, reference: 100000, background: 20000}
table:
  title: Power in 5D, with 20,000 expected rows and stand-in Z′ events.
  across: data.anomaly
  paper:
    nystrom: {zprime200: 0.08, zprime300: 0.07, zprime600: 0.07, eft: 0.09}
    knn_test: {zprime200: 0.12, zprime300: 0.20, zprime600: 0.13, eft: 0.12}
    knn_distance: {zprime200: 0.36, zprime300: 0.35, zprime600: 0.40, eft: 0.85}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: default,paper_m5,nystrom,knn_test,knn_distance
      data.anomaly: zprime200,zprime300,zprime600,eft
