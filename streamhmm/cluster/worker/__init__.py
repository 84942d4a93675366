"""The process that runs the engine on its assigned partitions.

group_member         joins the partitions' consumer groups, which triggers a rebalance
assignment           hands a partition over: assignment and revocation
partition_consumer   restores an assigned partition, consumes its log and writes checkpoints
partition            the deterministic state machine that applies log entries
shared_outbox        tracks which results the MQTT broker has confirmed
retained_reconciler  corrects stale retained messages
"""
