# Is a wash under way? In watts, with readings at any interval.
states: [idle, running]
dwell: [1d, 100m]
emissions:
  power:
    type: gaussian_mixture
    #          idle: off, a blip    running: a pause, the pump, the drum, the heater
    weights: [[0.97, 0.03], [0.2, 0.15, 0.55, 0.1]]
    mean:    [[0, 2], [3, 25, 220, 2000]]
    sd:      [[0.7, 2], [4, 20, 130, 400]]
    weight: 0.5         # readings a few seconds apart are far from independent
