"""What the matmul kernels can run, in plain Python, written from the vendor's code and not from the product.

Where the product has a formula for what a loop does, this file walks the loop.
"""

from itertools import product

BITS = {
    "mxfp4": 4,
    "mxfp4_e2m1": 4,
    "mxfp8": 8,
    "fp8": 8,
    "hif8": 8,
    "int8": 8,
    "fp16": 16,
    "bf16": 16,
    "fp32": 32,
}


def ceil(a, b):
    return -(-a // b)


def faults(task, tiling):
    """Every rule of the kernel, pin and missing allowance that a tiling offends."""
    return kernel_faults(task.problem, tiling) + [name for name, holds in _choices(task, tiling) if not holds]


def kernel_faults(problem, tiling):
    kernel = {"basic": _basic, "api": _api, "tiles": _tiles}[problem.kernel]
    checks = (_sizes(problem, tiling), _buffers(problem, tiling), kernel(problem, tiling))
    return [name for check in checks for name, holds in check if not holds]


def _choices(task, t):
    pins = dict(task.pins)
    for name, value in pins.items():
        yield f"pin {name}", t[name] == value
    yield (
        "split-K allowed",
        t["singleCoreK"] == task.problem.K or "split-k" in task.allow or "singleCoreK" in pins,
    )
    yield "tail split allowed", not t["tailSplit"] or "tail-split" in task.allow or "tailSplit" in pins
    yield "deep L1 allowed", t["l1Buffers"] <= 2 or "deep-l1" in task.allow or "l1Buffers" in pins


def _is_mx(p):
    return p.dtype.startswith("mx")


def _k_unit(p):
    c0 = 256 // BITS[p.dtype]
    return 64 if _is_mx(p) else c0 if (p.a_layout, p.b_layout) == ("mk", "nk") else max(16, c0)


def _sizes(p, t):
    c0 = 256 // BITS[p.dtype]
    yield "positive", all(value >= (name not in ("unitFlag", "tailSplit")) for name, value in t.items())
    yield "cores on the chip", t["cores"] <= p.chip.cube_cores
    for axis, contiguous in (("M", p.a_layout == "km"), ("N", p.b_layout != "nk")):
        side, slab, block = getattr(p, axis), t[f"singleCore{axis}"], t[f"base{axis}"]
        catlass_a2 = p.kernel == "tiles" and p.chip.family == "910"
        unit = max(16, c0) if contiguous or catlass_a2 else 16
        yield f"slab {axis}", slab == side or (slab < side and slab % 16 == 0)
        yield f"base{axis} in whole fractals", block % unit == 0
        yield f"base{axis} inside its slab", p.kernel != "basic" or block <= ceil(slab, unit) * unit
    yield "baseK in whole fractals", t["baseK"] % _k_unit(p) == 0
    yield "Mmad's 12 bits", max(t["baseM"], t["baseN"], t["baseK"]) < 4096
    yield "scales only for MX", _is_mx(p) or t["scaleFactorKa"] == t["scaleFactorKb"] == 1
    yield "UnitFlag has one L0C buffer", not t["unitFlag"] or t["l0cBuffers"] == 1
    inner = (p.M if p.a_layout == "km" else p.K, p.N if p.b_layout == "kn" else p.K)
    yield "FP4 in whole bytes", BITS[p.dtype] != 4 or all(side % 2 == 0 for side in inner)


def _l1_sides(p, t):
    scale_buffers = t["l1Buffers"] if p.kernel == "tiles" else 2
    for axis, side in ("Ma", "Nb"):
        chunk = t[f"base{axis}"] * t["baseK"] * t[f"stepK{side}"]
        scales = scale_buffers * chunk * t[f"scaleFactorK{side}"] / 32 if _is_mx(p) else 0
        yield t["l1Buffers"] * chunk * BITS[p.dtype] / 8 + scales


def _buffers(p, t):
    chip = p.chip
    for axis, room in (("M", chip.l0a_bytes), ("N", chip.l0b_bytes)):
        elements = t["l0Buffers"] * t[f"base{axis}"] * t["baseK"]
        yield f"L0 along {axis}", elements * BITS[p.dtype] / 8 <= room
        yield f"L0 scales along {axis}", not _is_mx(p) or elements / 32 <= 4096
    yield "L0C", t["l0cBuffers"] * t["baseM"] * t["baseN"] * 4 <= chip.l0c_bytes
    yield "bias table", not p.bias or 4 * t["baseN"] <= chip.bias_bytes
    yield "L1", sum(_l1_sides(p, t)) + (8 * t["baseN"] if p.bias else 0) <= chip.l1_bytes


def _one_slab_each(p, t):
    yield "one core per slab", t["cores"] == ceil(p.M, t["singleCoreM"]) * ceil(p.N, t["singleCoreN"])
    yield "K whole", t["singleCoreK"] == p.K
    yield "no tail split", not t["tailSplit"]


def _in_step(t):
    return t["stepKa"] == t["stepKb"] and t["scaleFactorKa"] == t["scaleFactorKb"]


def _basic(p, t):
    yield from _one_slab_each(p, t)
    schedule = (t["l1Buffers"], t["l0Buffers"], t["l0cBuffers"], t["unitFlag"])
    yield "the sample's schedule", schedule == (2, 2, 1, 0 if _is_mx(p) else 1)
    yield "the default output", p.out_dtype == ("bf16" if _is_mx(p) else p.dtype)
    yield "32-bit offsets", max(p.M * p.K, p.N * p.K, p.M * p.N) < 2**32
    yield "16-bit row pitch on the 910", p.chip.family != "910" or p.K < 2**16
    for side in "ab":
        yield "whole copies", p.K % (t["baseK"] * t[f"stepK{side}"] * t[f"scaleFactorK{side}"]) == 0
    yield "A and B in step", not _is_mx(p) or _in_step(t)
    if p.dtype == "mxfp8":
        for axis in "MN":
            slab = t[f"singleCore{axis}"]
            yield f"no tail along {axis}", getattr(p, axis) % slab == 0 and slab % t[f"base{axis}"] == 0
    else:
        yield "half of L1 each", max(_l1_sides(p, t)) <= p.chip.l1_bytes / 2


def _extents(length, piece):
    """The distinct lengths of the pieces that a loop over `length` meets."""
    return {min(piece, length - start) for start in range(0, length, piece)[-2:]}


def sample_fixes(p, t):
    """The fixes that a sample's source needs, from the Mmads of every size of block in every size of slab."""
    needed = set()
    rows, columns = (
        {
            block
            for slab in _extents(getattr(p, axis), t[f"singleCore{axis}"])
            for block in _extents(slab, t[f"base{axis}"])
        }
        for axis in "MN"
    )
    for m, n in product(rows, columns) if p.kernel == "basic" else ():
        if m == 1:
            needed.add({"950": "disable-gemv", "910": "pad-single-row"}[p.chip.family])
        if len(range(0, p.K, t["baseK"])) > 1 and int(m / 16) * int(n / 16) <= 9:
            needed.add("mmad-barrier")
    return needed


def reads_inside_its_copies(k, base_k, steps):
    """Walk the Matmul API's K loop: does each round find its blocks in the copies that L1 then holds?

    A round covers the smaller step. An operand's next copy arrives after step // smaller step rounds, unless
    its first copy holds all of K. The pattern repeats, so a long K is walked only in part.
    """
    blocks, stride = ceil(k, base_k), min(steps)
    for turn, first in enumerate(range(0, min(blocks, 4 * max(steps)), stride)):
        for step in steps:
            held = 0 if step >= blocks else turn // (step // stride)
            if not held * step <= first < min(first + stride, blocks) <= (held + 1) * step:
                return False
    return True


def _api(p, t):
    yield from _one_slab_each(p, t)
    yield "at most double buffers", t["l1Buffers"] <= 2
    few, many = sorted(ceil(p.K, t["baseK"] * t[step]) for step in ("stepKa", "stepKb"))
    yield "chunk counts divide", many % few == 0
    yield "reads inside its copies", reads_inside_its_copies(p.K, t["baseK"], (t["stepKa"], t["stepKb"]))
    for side in "ab":
        step, factor = t[f"stepK{side}"], t[f"scaleFactorK{side}"]
        yield "mxTypePara's 7 bits", factor <= 127
        yield (
            "loads inside the tensor",
            step <= ceil(p.K, t["baseK"]) and factor <= ceil(p.K, t["baseK"] * step),
        )
    yield "NZ in whole fractals", p.b_layout != "nz" or (p.N % 16 == 0 and p.K % (256 // BITS[p.dtype]) == 0)


def _tiles(p, t):
    yield (
        "slabs are blocks",
        (t["singleCoreM"], t["singleCoreN"]) == (min(p.M, t["baseM"]), min(p.N, t["baseN"])),
    )
    yield "no UnitFlag for int8 on A2", not (t["unitFlag"] and (p.dtype, p.chip.family) == ("int8", "910"))
    yield "one L1 tile", _in_step(t)
    yield "eight events", 2 * t["l1Buffers"] <= (7 if p.bias else 8)
    split = t["singleCoreK"]
    yield "split of K", split == p.K or (split < p.K and split % _k_unit(p) == 0)
