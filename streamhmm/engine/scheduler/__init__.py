"""Deciding when each stream takes a step, and on which feature values.

`event_loop` reads a batch of queued messages. For each one, `timers` fires what is due,
`deduplication` drops duplicates, and `samples` applies the samples. The output is a list of events,
of which the steps go to the HMM filter. `scheduler.Scheduler` owns the arrays of these kernels.
"""
