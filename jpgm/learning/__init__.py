"""Drivers that fit any model: expectation maximisation, gradients, and start values."""
