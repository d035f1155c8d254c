"""A site on three databases."""
