"""The private parts of the Python API: its two backends, and what they need."""
