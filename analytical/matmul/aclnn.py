"""What aclnn does with an ND matmul on the 910: which operator it calls, and what it converts first.

The conditions are those of ops-nn's `matmul_util.cpp` and of MatMulV3's host tiling. The functions take plain
numbers, so that both the library's routing and the compiled model can call them.
"""

LONG_K = 27392
"""From this K on, aclnn calls MatMulV3, whose host tiling then splits K."""
_FEW_ROUNDS = 4
_DEEP_K = 15000
_SMALL_ELEMENTS = 65535
_SHORT_ROW = 128


def has_few_rounds(m: int, n: int, cores: int) -> bool:
    """Return whether the usual blocks are so few that MatMulV3 would resize them to fill the last round."""
    return -(-m // 128) * -(-n // 256) < _FEW_ROUNDS * cores


def is_small_and_deep(m: int, n: int, k: int, a_km: bool, b_kn: bool, cores: int) -> bool:
    """Return whether aclnn leaves a matmul as it is, for MatMulV3's deterministic split-K."""
    return k >= _DEEP_K and (m // 128) * (n // 128) < cores // 2 and (a_km or b_kn)


def converts_both(m: int, n: int, k: int, a_km: bool, b_kn: bool, cores: int) -> bool:
    """Return whether aclnn rewrites both 16-bit inputs as NZ, because one has short, unaligned rows."""
    a, b = m if a_km else k, n if b_kn else k
    is_short = (a < _SHORT_ROW and a % 16 > 0) or (b < _SHORT_ROW and b % 16 > 0)
    is_small = k == 1 or max(m, n) * k <= _SMALL_ELEMENTS
    return is_short and not (is_small or is_small_and_deep(m, n, k, a_km, b_kn, cores))


def calls_v2(m: int, n: int, k: int, a_km: bool, b_kn: bool, cores: int) -> bool:
    """Return whether aclnn is taken to call MatMulV2, which starts no vector cores, and not MatMulV3.

    Its selector is closed. In the published runs, every shape that read a knowledge bank entry, and so
    reached MatMulV3, either has several rounds of blocks or is one that aclnn wants split along K.
    """
    return has_few_rounds(m, n, cores) and k < LONG_K and not is_small_and_deep(m, n, k, a_km, b_kn, cores)


def is_wide_decode(m: int, n: int, k: int, a_km: bool) -> bool:
    """Return whether newer releases give a 16-bit ND matmul to MatMulV3, whatever their selector says."""
    return not a_km and m <= 256 and 9216 < n <= 32768 and 9216 <= k <= 20480 and not (n | k) % 128
