"""Runs flows in a process: a dispatcher, the threads that make calls, and their upkeep. Only q2.py knows django-q2."""
