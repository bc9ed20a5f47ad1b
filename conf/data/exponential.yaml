_target_: sparker.data.synthetic.Exponential
reference: 20000
background: 2000
anomaly: bulk  # bulk, tail, extreme or excess
signal: null  # expected signal rows; null uses the benchmark's fraction
fresh_toys: false
columns: ${columns}
