"""Runs the site, its workers and stand-ins for the outside world, and shows what the flows make of them."""
