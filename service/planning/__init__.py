"""Use cases: how many of which chip a load needs. `answering.answer` is the way in."""
