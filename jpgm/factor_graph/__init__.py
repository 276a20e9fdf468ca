"""Inference on products of tables, in terms of arrays and integer ids."""
