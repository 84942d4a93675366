"""Each stream's status, updated from the filter's results.

update_loop.py applies each scheduler event. For a step, it calls state_changes.py, alerts.py
(where an alert fires and resolves), misfit.py and publish_policy.py. tracker.py owns the arrays.
"""
