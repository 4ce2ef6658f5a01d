"""The store: append-only measurements and results, on SQLite or PostgreSQL."""
