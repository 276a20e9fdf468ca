"""Sampling from networks."""
