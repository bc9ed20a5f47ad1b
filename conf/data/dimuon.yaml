_target_: sparker.data.dimuon.Dimuon
root: ${datasets}/dimuon
reference: 100000
background: 20000
anomaly: zprime300  # zprime200, zprime300, zprime600 or eft
signal: null  # expected signal rows; null uses the benchmark's fraction
fresh_toys: false
columns: ${columns}
