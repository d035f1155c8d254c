"""Access to the database: its clock, transactions, bulk writes, and all that differs between PostgreSQL and SQLite."""
