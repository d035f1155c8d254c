"""Releases of a small project, deployed one after another on one database."""
