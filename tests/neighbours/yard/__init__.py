"""A model for each package."""
