"""What the tuner knows of DequantSwigluQuant: its numerics, exported code and profile rows."""
