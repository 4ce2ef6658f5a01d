"""Batch jobs: `jobs` for those who submit and follow them, `batches` and `workers` for workers."""
