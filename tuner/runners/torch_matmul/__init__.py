"""`--runner torch`: the stock MatMulV3, timed through torch_npu with a private knowledge bank."""
