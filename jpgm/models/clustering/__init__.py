"""Mixtures and k-means."""
