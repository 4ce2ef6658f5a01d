"""Batch jobs. `submitting` and `following` are the use cases; `worker` does the work; `child` runs one."""
