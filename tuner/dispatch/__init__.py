"""Covering ranges of shapes with a few compiled variants. `table.make_table` is the way in."""
