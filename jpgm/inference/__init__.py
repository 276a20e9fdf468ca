"""Inference engines, on arrays and integer ids."""
