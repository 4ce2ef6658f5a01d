"""What the tuner knows of matmuls: their numerics, exported code and profile rows."""
