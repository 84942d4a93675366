"""An edge node built on pysparkplug. It runs in .tools/pysparkplug, with the broker's port.

Each line of standard input is a new value for `Motor/Amps` of the device `pump`.
"""

import sys

import pysparkplug as psp

AMPS_ALIAS = 1


def make_amps_metric(value, name="Motor/Amps"):
    return psp.Metric(
        psp.get_current_timestamp(), name, psp.DataType.FLOAT, value=value, alias=AMPS_ALIAS
    )


def publish_payload(message_type, payload, device_id=None):
    topic = psp.Topic(
        group_id="plant", message_type=message_type, edge_node_id="edge", device_id=device_id
    )
    message = psp.Message(topic=topic, payload=payload, qos=psp.QoS.AT_MOST_ONCE, retain=False)
    client.publish(message, include_dtypes=message_type != psp.MessageType.DDATA)


def handle_command(node, message):
    """pysparkplug leaves rebirths to the application, and has no public access to `seq`."""
    (metric,) = message.payload.metrics
    if metric.name == "Node Control/Rebirth" and metric.value is True:
        now = psp.get_current_timestamp()
        bd_seq = psp.Metric(now, "bdSeq", psp.DataType.INT64, value=0)
        publish_payload(psp.MessageType.NBIRTH, psp.NBirth(now, node._seq, (bd_seq,)))
        birth = psp.DBirth(now, node._seq, tuple(device.metrics.values()))
        publish_payload(psp.MessageType.DBIRTH, birth, "pump")


client = psp.Client()
temp_metric = psp.Metric(psp.get_current_timestamp(), "Temp", psp.DataType.INT16, value=-5, alias=2)
device = psp.Device("pump", [make_amps_metric(1.0), temp_metric])
node = psp.EdgeNode("plant", "edge", [], client, handle_command)
node.register(device)
node.connect("127.0.0.1", port=int(sys.argv[1]))
for line in sys.stdin:
    device.update([make_amps_metric(float(line))])
    metrics = (make_amps_metric(float(line), name=None),)
    data = psp.DData(psp.get_current_timestamp(), node._seq, metrics)
    publish_payload(psp.MessageType.DDATA, data, "pump")
