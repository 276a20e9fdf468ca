"""Batches of sequences of any lengths."""
