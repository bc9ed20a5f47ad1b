_target_: sparker.data.synthetic.Mixture
reference: 100000
background: 10000
anomaly: bulk  # bulk, ood, smearing or squeezing
signal: null  # expected signal rows; null uses the benchmark's fraction
fresh_toys: false
columns: ${columns}
