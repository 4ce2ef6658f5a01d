"""Use cases: cover ranges of shapes with a few compiled variants, and confirm the choice on a device."""
