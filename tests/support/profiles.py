"""Profiles in the form of torch_npu's kernel_details.csv, from a 20-core chip at 1650 MHz."""

import csv
import io

HEADER = (
    *("Step Id", "Name", "Type", "Start Time(us)", "Duration(us)", "Block Dim"),
    *(f"{side} {part}" for side in ("Input", "Output") for part in ("Shapes", "Data Types", "Formats")),
    *("aicore_time(us)", "aic_total_cycles", "aic_mte2_time(us)"),
)


def launch(op, inputs, outputs, us=10.0, *, name="", types="DT_BF16;DT_BF16", out_types="", formats="ND;ND"):
    tensors = (f'"{inputs}"', types, formats, f'"{outputs}"', out_types or types.split(";")[0], "ND")
    return (1, name or f"aclnn_{op}", op, "1764246877079027.200\t", us, 20, *tensors, 10.0, 330_000, 8.0)


def linear(m, n, k, us=10.0):
    return launch("MatMulV3", f"{m},{k};{n},{k}", f"{m},{n}", us)


def profile_text(launches):
    text = io.StringIO()
    csv.writer(text).writerows([HEADER, *launches])
    return text.getvalue()
