"""The keys of one config, checked as they are read."""

from collections.abc import Mapping
from typing import Any

from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import flag, quote, whole_number


class Keys:
    """An absent key takes its default. A key that is null does not: transformers treats it as unset."""

    def __init__(self, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self._values = {**defaults, **values}

    def get(self, key: str) -> Any:
        return self._values.get(key)

    def size(self, *keys: str, low: int = 1, high: int = 1 << 20) -> int:
        """Return the first of several spellings that is set."""
        for key in keys:
            if self.get(key) is not None:
                return whole_number(key, self.get(key), low, high)
        raise InputError(f"{' or '.join(keys)} is missing")

    def optional(self, key: str) -> int:
        """Return a size that may be 0, which it also is if the key is unset."""
        return 0 if self.get(key) is None else self.size(key, low=0, high=1 << 40)

    def flag(self, key: str) -> bool:
        return self.get(key) is not None and bool(flag(key, "").parse(self.get(key)))

    def items(self, key: str) -> list[Any] | None:
        found = self.get(key)
        if found is not None and not isinstance(found, list):
            raise InputError(f"{key} must be a list, not {quote(found)}")
        return found

    def section(self, key: str) -> "Keys":
        """Return the keys of a nested object. There are none if it is unset."""
        found = self.get(key)
        if found is not None and not isinstance(found, dict):
            raise InputError(f"{key} must be an object, not {quote(found)}")
        return Keys(found or {}, {})

    def having(self, **values: Any) -> "Keys":
        """Return these keys, with some of them replaced."""
        return Keys(values, self._values)

    def of_layer(self, key: str, layer: int, allowed: tuple[object, ...]) -> Any:
        """Return a layer's entry in a list that has one for each, or None if there is no list."""
        found = self.items(key)
        if not found:
            return None
        if layer >= len(found):
            raise InputError(f"{key} has {len(found)} entries, fewer than the layers")
        if found[layer] not in allowed:
            raise InputError(f"{key} has {quote(found[layer])}, a kind of layer that is not modelled here")
        return found[layer]
