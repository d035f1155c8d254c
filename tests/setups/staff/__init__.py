"""A site with its own user model, and with a registered child of a registered parent."""
