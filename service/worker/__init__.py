"""The worker: a process that takes the batches of jobs from the store and tunes them."""
