"""Loads, gates and writes users' rows."""
