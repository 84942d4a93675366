"""Hidden Markov models and inference on arrays, with no MQTT and no clock."""
