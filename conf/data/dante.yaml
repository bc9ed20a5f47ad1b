_target_: sparker.data.applications.dante.Dante
root: ${datasets}/dante
reference: 2000
background: 1000
signal: 50
anomaly: longfellow  # pinocchio or ariosto
