"""The one way in which results are written as JSON. It is apart so that `--help` need not load SQLAlchemy."""

import json


def compact(document: object) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False)
