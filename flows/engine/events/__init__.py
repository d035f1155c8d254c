"""Takes events on users' rows to the instances that wait for them, and to the triggers."""
