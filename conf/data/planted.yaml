_target_: sparker.data.latent_signals.LatentSignals
reference: 2000
background: 500
dimensions: 8
ordinary: correlated  # independent, correlated, skewed, mixed or embedding
anomaly: clump  # clumps, shell, line, hole, strays, unrelated, shift or stretch
size: 0.3
active: null  # the latent columns that the signal affects; null is all
structure: 0
signal: null  # expected signal rows; null uses the benchmark's fraction
fresh_toys: false
columns: ${columns}
