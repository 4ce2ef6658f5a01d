"""A model's config on disk, together with what a quantiser wrote beside it."""

import json
from pathlib import Path

from tilewright.analytical.errors import InputError
from tilewright.tuner.readers.model_config import Config, find_config
from tilewright.tuner.readers.model_config.quantisation import summarise_description

SIDE_FILES = ("quant_model_description*.json", "hf_quant_config.json")
"""ModelSlim's and ModelOpt's."""
MAX_SIDE_BYTES = 256 << 20


def read_checkpoint(path: Path) -> Config | None:
    """Return the config in a checkpoint's folder or in a file; None if the file holds something else.

    A side file becomes part of its `quantization_config`, so that the config alone can be sent to a server.
    Raises `InputError`.
    """
    file = path / "config.json" if path.is_dir() else path
    try:
        # A pipe can be read only once, and has nothing beside it.
        if file is path and not path.is_file():
            return None
        with file.open("rb") as stream:
            config = find_config(stream)
        if config is None and file is not path:
            raise InputError(f"{file} is not a model's config")
        sides = (
            [side for pattern in SIDE_FILES for side in sorted(file.parent.glob(pattern))] if config else []
        )
        if config is None or not sides:
            return config
        stated = config.get("quantization_config")
        settings = summarise_description(stated) if isinstance(stated, dict) else {}
        return {**config, "quantization_config": settings | _side_settings(sides[0])}
    except OSError as error:
        raise InputError(f"cannot read {error.filename or file}: {error.strerror}") from None


def _side_settings(side: Path) -> dict[str, object]:
    if side.stat().st_size > MAX_SIDE_BYTES:
        raise InputError(f"{side} holds over {MAX_SIDE_BYTES >> 20} MiB, too much for a list of tensors")
    try:
        description = json.loads(side.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{side}, which says how the model is quantised, is not valid JSON: {error}"
        ) from None
    if not isinstance(description, dict):
        raise InputError(f"{side}, which says how the model is quantised, must hold a JSON object")
    return {**summarise_description(description), "side_file": side.name}
