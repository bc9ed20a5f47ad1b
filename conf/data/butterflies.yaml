_target_: sparker.data.applications.butterflies.Butterflies
root: ${datasets}/butterflies
reference: 515
background: 300
signal: 32
anomaly: null  # the label of one hybrid type, or hybrid for all; null selects the default
table: null  # labels.csv, or else the challenge's training table
images: images
views: together  # or apart: each photograph is a row, and each specimen a group
