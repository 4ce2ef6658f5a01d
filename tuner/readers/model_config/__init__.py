"""A language model from its Hugging Face config.json."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO

from tilewright.analytical.capacity.architecture import Architecture
from tilewright.analytical.capacity.blocks import Experts
from tilewright.analytical.dtypes import ALIASES
from tilewright.analytical.errors import InputError
from tilewright.analytical.fields import quote
from tilewright.tuner.readers.model_config.families import FAMILIES, WRAPPERS, Family
from tilewright.tuner.readers.model_config.keys import Keys
from tilewright.tuner.readers.model_config.layers import EXPERT_COUNTS, Dense
from tilewright.tuner.readers.model_config.quantisation import read_quantisation

MAX_BYTES = 32 << 20
"""ModelSlim may list every tensor in the config itself."""
MAX_LAYERS = 1024

Config = Mapping[str, Any]

_LAYER_INPUTS = "hidden_size_per_layer_input"
_MARKS = ("model_type", "architectures", "text_config", "num_hidden_layers")
_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{|\xff\xfe(\s\0)*\{")
_MODELLED = {name.removesuffix("_text").replace("_", "") for name in (*FAMILIES, *WRAPPERS)}
_CLASS = re.compile(r"(\w+?)(Text|Sparse)?(ForCausalLM|ForConditionalGeneration|Model)")


def is_config(document: object) -> bool:
    return isinstance(document, dict) and not document.keys().isdisjoint(_MARKS)


def find_config(stream: BinaryIO) -> Config | None:
    """Return the config that a stream holds or else None, and leave the stream where it was."""
    start = stream.tell()
    content = stream.read(4096)
    try:
        document = json.loads(content + stream.read(MAX_BYTES)) if _OBJECT.match(content) else None
    except (ValueError, RecursionError):
        document = None  # the reader of tables says what is wrong with it
    stream.seek(start)
    return document if is_config(document) else None


def parse_config(config: Config) -> Architecture:
    """Return the architecture of a config. Raises `InputError`, which names one that is not modelled."""
    name, family, text = _language_model(config)
    values = {family.spellings.get(key, key): value for key, value in text.items()}
    if values.get("tie_word_embeddings") is None:
        values.pop("tie_word_embeddings", None)
        values |= {key: config[key] for key in ("tie_word_embeddings",) if config.get(key) is not None}
    if values.get("multi_query_attention") is False:
        values["num_key_value_heads"] = None
    keys = Keys(values, {**family.defaults, **(family.nested_sizes if text is not config else {})})
    _refuse_variants(name, family, keys)
    layers = range(keys.size("num_hidden_layers", high=MAX_LAYERS))
    stated = text.get("dtype") or text.get("torch_dtype") or config.get("dtype") or config.get("torch_dtype")
    float_dtype = "fp16" if ALIASES.get(str(stated).lower()) == "fp16" else "bf16"
    feed_forward = Counter(family.feed_forward(keys, layer) for layer in layers)
    has_experts = any(isinstance(each, Experts) for each in feed_forward)
    outer = {key: value for key, value in config.items() if value}
    dense, expert, kv_dtype, notes = read_quantisation({**text, **outer}, float_dtype, has_experts)
    if text is not config or "vision_config" in config:
        notes += ("Only the language model is planned: count an image's tokens as part of the prompt.",)
    return Architecture(
        name=name,
        hidden=keys.size("hidden_size"),
        vocabulary=keys.size("vocab_size", high=1 << 22),
        attention=Counter(family.attention(keys, layer) for layer in layers),
        feed_forward=feed_forward,
        tied=keys.flag("tie_word_embeddings"),
        head_bias=keys.flag("lm_head_bias"),
        norm_vectors=family.layer_norms * len(layers) + family.last_norms,
        float_dtype=float_dtype,
        dense=dense,
        expert=expert,
        kv_dtype=kv_dtype,
        streams=keys.size("hc_mult", high=64) if "hc_mult" in family.defaults else 1,
        layer_inputs=keys.optional(_LAYER_INPUTS) if _LAYER_INPUTS in family.defaults else 0,
        max_positions=keys.optional("max_position_embeddings") or None,
        notes=notes,
    )


def _language_model(config: Config) -> tuple[str, Family, Config]:
    name, classes = config.get("model_type"), Keys(config, {}).items("architectures") or []
    called = f" ({quote(classes[0])})" if classes else ""
    if not isinstance(name, str):
        raise InputError(f"the config{called} has no model_type, which tells its architecture")
    if name not in FAMILIES and name not in WRAPPERS:
        raise _not_modelled(quote(name) + called)
    for each in classes:
        # Draft, reward and pruned models borrow a family's model_type, but have other weights.
        match = _CLASS.fullmatch(str(each)[:200])
        if not match or match[1].replace("_", "").lower() not in _MODELLED:
            raise _not_modelled(quote(each))
    if name not in WRAPPERS:
        return name, FAMILIES[name], config
    text = config.get("text_config") or config.get("llm_config")
    if text is None:
        return name, FAMILIES[WRAPPERS[name]], config
    if not isinstance(text, dict):
        raise InputError(f"text_config must be an object, not {quote(text)}")
    inner = str(text.get("model_type") or WRAPPERS[name])
    family = FAMILIES.get(WRAPPERS[name] if inner == name else inner)
    if family is None:
        raise _not_modelled(f"{quote(inner)}, the language model of {name},")
    return name, family, text


def _refuse_variants(name: str, family: Family, keys: Keys) -> None:
    """Raise `InputError` if the config has blocks that its family lacks.

    A model with its own code may keep the `model_type` of the family that it grew from.
    """
    if isinstance(family.feed_forward, Dense) and any(keys.optional(key) > 1 for key in EXPERT_COUNTS):
        raise _not_modelled(f"{name} with experts")
    if keys.get("kv_lora_rank") and "kv_lora_rank" not in family.defaults:
        raise _not_modelled(f"{name} with latent attention")


def _not_modelled(what: str) -> InputError:
    known = sorted({name.removesuffix("_text") for name in (*FAMILIES, *WRAPPERS)})
    return InputError(f"the architecture {what} is not modelled; allowed: {', '.join(known)}")
