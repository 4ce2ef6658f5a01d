"""DequantSwigluQuant V2: the vector operator between the two matmuls of an MoE layer."""
