"""What users and operators can do, written once. The admin, the API and the commands only call these.

Each takes `by`, a user or a name, for the history. A refusal is an EngineError with its code.
"""
