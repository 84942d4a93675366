# The smallest useful configuration. With a broker on this machine:
#   streamhmm run config/casino.yaml
#   mosquitto_pub -t casino/table1/roll -m 6
state_dir: state/casino
pipelines:
  casino:
    model: models/casino.yaml         # relative to this file
    inputs:
      - topic: casino/{stream}/roll   # each table becomes a stream with its first reading
        value: roll                   # the payload is the bare value
