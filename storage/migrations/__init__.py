"""Alembic scripts. `versions/rNNNN_name.py` holds revision NNNN, and never changes once released."""
