"""A site whose test database is made without migrations."""
