"""The process that appends MQTT messages to the partitions' logs."""
