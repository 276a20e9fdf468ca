"""Exact inference on products of tables."""
