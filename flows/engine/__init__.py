"""Moves tokens: `advance` takes them through steps in batches, and `attempts` makes the calls that it claims."""
