"""The handlers that take a token through a step. `handlers.py` lists them by kind."""
