"""The REST API: thin callers of the operations."""
