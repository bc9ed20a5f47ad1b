_target_: sparker.data.applications.gravitational_waves.GravitationalWaves
root: ${datasets}/gravitational_waves
reference: 750
background: 400
signal: 20
anomaly: bbh  # or sglf
noise: windows  # or raw
training: 0.3
