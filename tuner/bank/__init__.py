"""CANN's knowledge bank for MatMulV3: its keys and lines, and the folder that holds them."""
