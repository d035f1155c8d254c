"""Each module runs the same three steps on one engine, with two worker processes, tuned for each workload.

It gives `options(workload)`, `django_settings()`, `starter()`, which prepares the engine and returns a function that
durably starts one flow, `work(index)`, which runs one of `options["processes"]` processes, and `unfinished()`.
"""
