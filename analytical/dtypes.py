"""Element types and the ways in which frameworks and CANN spell them."""

from typing import NamedTuple

MX_BLOCK = 32
"""Elements along K that share one MX scale byte."""


class Dtype(NamedTuple):
    bits: int
    mx: bool = False

    @property
    def element_bytes(self) -> float:
        """Bytes per element, its share of the MX scale included."""
        return self.bits / 8 + self.mx / MX_BLOCK


DTYPES = {
    "mxfp4": Dtype(4, mx=True),
    "mxfp4_e2m1": Dtype(4, mx=True),
    "mxfp8": Dtype(8, mx=True),
    "fp8": Dtype(8),
    "hif8": Dtype(8),
    "int8": Dtype(8),
    "int4": Dtype(4),
    "fp16": Dtype(16),
    "bf16": Dtype(16),
    "fp32": Dtype(32),
    "int32": Dtype(32),
}

_SPELLINGS = {
    "mxfp4": ("mxfp4_e1m2", "float4_e1m2", "float4_e1m2fn_x2", "fp4x2_e1m2_t"),
    "mxfp4_e2m1": ("float4_e2m1", "float4_e2m1fn", "float4_e2m1fn_x2", "fp4x2_e2m1_t"),
    "fp8": (
        "float8_e4m3fn",
        "float8_e4m3",
        "float8_e5m2",
        "fp8_e4m3",
        "fp8_e5m2",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "fp8_e4m3fn",
        "e4m3",
        "e5m2",
    ),
    "hif8": ("hifloat8",),
    "fp16": ("float16", "half", "f16"),
    "bf16": ("bfloat16", "bfloat16_t"),
    "fp32": ("float32", "float", "f32"),
}

ALIASES = {
    prefix + spelling: name
    for name in DTYPES
    for spelling in (name, *_SPELLINGS.get(name, ()))
    for prefix in ("", "torch.", "torch_npu.", "np.", "numpy.", "dt_", "acl_")
}
"""Lower-case spellings, such as `torch.bfloat16` and `dt_bf16`, to our names."""
