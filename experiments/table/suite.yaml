# @package _global_
defaults:
  - override /case: 1d_bulk
  - override /task: sensitivity
  - override /logger: none

seed: 2027
toys: 199
task: {trials: 16}
table:
  title: Signal rows for 50% power.
  across: model
  parts:
    held out: [2d_ood, 2d_smearing, 5d_zprime200, 5d_eft, jets, waves, shell_3, clusters_4, line_6,
               three_columns_200, unrelated_256, shift_512, cluster_2048]
    embeddings: [jets, waves, butterflies, textures, cifar_frog, cifar_all, dante_longfellow, dante_pinocchio]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      case: >-
        1d_bulk,1d_tail,1d_extreme,1d_excess,2d_bulk,2d_ood,2d_smearing,2d_squeezing,
        5d_zprime200,5d_zprime300,5d_zprime600,5d_eft,
        jets,waves,butterflies,textures,cifar_frog,cifar_all,dante_longfellow,dante_pinocchio,
        spike_1,hole_2,shell_3,clusters_4,line_6,cluster_8,mixed_12,stretch_16,shift_20,clusters_32,outliers_40,
        one_column_50,cluster_128,three_columns_200,unrelated_256,shift_512,cluster_2048
      model: default,energy,nystrom,mmd,nplm,classifier,knn_test,knn_distance,som_error,som_counts
