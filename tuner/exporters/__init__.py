"""Tilings in the forms that users' code takes. Nothing here reads the store or judges a time."""
