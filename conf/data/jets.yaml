_target_: sparker.data.applications.jets.Jets
root: ${datasets}/jets
reference: 2000
background: 1300
signal: 68
anomaly: HToBB
files: 1  # of each class
training: 0.4
qcd_ratio: 8  # tested QCD jets per jet of each other known class
