"""The rules for a call: its claim, time limit, failures, retries, and the pauses and breakers that hold it back."""
