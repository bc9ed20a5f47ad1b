devices: 2
