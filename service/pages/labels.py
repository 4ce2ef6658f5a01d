"""The words and units that the pages show in place of the names of options and columns.

The fields of problems and tilings keep their names, which are those in the kernels' source.
"""

import re

_FIELDS = {
    "op": "Operator",
    "shapes": "Shapes with ranges",
    "variants": "Most variants",
    "weights": "Weights",
    "set": "Pinned tiling fields",
    "allow": "Also search",
    "limit": "Rows on a page",
    "recipe": "Runner",
    "trials": "Runs per problem",
    "time_limit": "Time limit per problem (s)",
    "force": "Tune again",
    "expert_dtype": "Type of the experts",
    "kv_dtype": "Type of the KV cache",
    "tp": "Tensor parallel (chips)",
    "ep": "Expert parallel (chips)",
    "prefill_tp": "Prefill tensor parallel (chips)",
    "prefill_ep": "Prefill expert parallel (chips)",
    "prompt": "Prompt (tokens)",
    "output": "Output (tokens)",
    "batch_sizes": "Decode batches (sequences)",
    "compare": "Compare layouts",
    "draft_tokens": "Draft (tokens per step)",
    "accepted": "Accepted (tokens per step)",
    "tokens_per_s": "Output rate (tokens/s)",
    "requests_per_s": "Request rate (requests/s)",
    "passes_per_s": "Profile rate (passes/s)",
    "max_ttft_ms": "First token within (ms)",
    "max_tpot_ms": "Each token within (ms)",
    "prefill_batch": "Prefill batch (prompts)",
    "chunk_tokens": "Prefill chunk (tokens)",
    "hbm_share": "Usable HBM (share)",
    "utilisation": "Utilisation (share)",
    "attention_tflops": "Attention arithmetic (TFLOPS)",
    "attention_tb_per_s": "Attention reads (TB/s)",
    "vector_tb_per_s": "Vector work (TB/s)",
    "link_gb_per_s": "Link in a node (GB/s)",
    "network_gb_per_s": "Network (GB/s)",
    "node_chips": "Node size (chips)",
    "collective_us": "One collective (µs)",
}
_COLUMNS = {
    "time us": "Time (µs)",
    "us each": "One call (µs)",
    "file's us": "In the file (µs)",
    "ms": "Time (ms)",
    "ms per pass": "Time per pass (ms)",
    "ms per second": "Time per second (ms)",
    "TTFT ms": "First token (ms)",
    "TPOT ms": "Each token (ms)",
    "tokens/s/chip": "Tokens/s per chip",
    "KV": "KV cache",
    "tp": "Tensor parallel",
    "ep": "Expert parallel",
    "band": "Error band",
    "chips": "Chips needed",
    "limit": "Limited by",
    "pid": "Process",
    "dtype": "Type",
}


def field_label(name: str) -> str:
    """Return the label of a form's control."""
    return _FIELDS.get(name, name)


def column_heading(name: str) -> str:
    """Return the heading of a view's column. A name such as `baseM` is a field's, and stays as it is."""
    return _COLUMNS.get(name) or (name if re.match(r"[a-z0-9]+[A-Z]", name) else name[:1].upper() + name[1:])
