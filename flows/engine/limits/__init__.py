"""Limits: how many calls a partner gets in a period, and at once, from all workers together."""
