"""Chips, operators and their models. No database, processes or network."""
