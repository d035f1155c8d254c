"""Moves tokens, in two ways: `advance` through the steps that call nothing, and `attempt` one call."""
