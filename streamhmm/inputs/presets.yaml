# Each preset is a set of ordinary input options, which the options beside `preset` override.
# {base} is the topic prefix, and {entity} is a required parameter. {device} is the user's
# `device`, and defaults to `any_device`, which makes each device a stream.
# `sleeping_devices` matches the entities and paths that only battery devices have. These go offline
# whenever they sleep, so an input that reads one has no availability topic.
zigbee2mqtt:
  base: zigbee2mqtt
  any_device: "{stream...}"   # a friendly name may contain slashes
  topic: "{base}/{device}"
  exclude:
    - "{base}/bridge/#"
    - "{base}/{stream...}/set"
    - "{base}/{stream...}/set/+"
    - "{base}/{stream...}/get"
    - "{base}/{stream...}/get/+"
    - "{base}/{stream...}/action"
  availability: ["{base}/{device}/availability", "{base}/bridge/state"]

tasmota:
  base: tele
  topic: "{base}/{device}/SENSOR"
  availability: ["{base}/{device}/LWT"]

esphome:
  topic: "{device}/{entity}/state"
  availability: ["{device}/status"]

shelly_gen1:
  base: shellies
  topic: "{base}/{device}/{entity}"
  availability: ["{base}/{device}/online"]
  sleeping_devices: '^sensor/'

shelly:
  topic: "{device}/events/rpc"
  where: {method: [NotifyStatus, NotifyFullStatus]}
  within: params
  time: params.ts
  repeat_window: 10m          # QoS 1 may redeliver a message; distinct messages differ in `ts`
  availability: ["{device}/online"]
  # The sensors of a mains device's add-on are numbered from 100.
  sleeping_devices: '\b(temperature|humidity|smoke|flood|devicepower):0\b'

statestream:
  base: homeassistant
  topic: "{base}/{device}/state"
  any_device: "+/{stream}"

things_stack:
  base: v3/+
  topic: "{base}/devices/{device}/up"
  within: uplink_message.decoded_payload
  time: received_at
  sequence: uplink_message.f_cnt

chirpstack:
  base: application/+
  topic: "{base}/device/{device}/event/up"
  within: object
  time: time
  sequence: fCnt

rtl_433:
  base: rtl_433/+
  topic: "{base}/events"
  stream_from: [model, id, channel]
  repeat_window: 2s           # a transmitter sends each reading several times
  availability: ["{base}/availability"]

telegraf:
  base: telegraf
  topic: "{base}/{device}/{entity}"
  samples: metrics
  within: fields
  time: timestamp

sparkplug:
  format: sparkplug
  topic: "spBv1.0/{device}"
  any_device: "#"
  report_by_exception: true
