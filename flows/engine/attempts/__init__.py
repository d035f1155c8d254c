"""Makes a claimed call and reports how it ended."""
