"""What the engine announces. Each is sent after the commit, and a receiver that raises is only logged."""

from django.dispatch import Signal

#: An attempt failed. With `instance`, `step`, `attempt`, `message`, `code` and `final`.
step_failed = Signal()
#: A failure that nothing handled has stalled an instance. With `incident`.
incident_opened = Signal()
#: A flow changed a record's status. The sender is the record's model. With `record`, `old`, `new` and `instance`.
status_changed = Signal()
#: An instance was completed or cancelled. With `instance`.
instance_ended = Signal()

#: Not for users, and sent before the commit: work falls due at the Unix time `at`.
work_due = Signal()
