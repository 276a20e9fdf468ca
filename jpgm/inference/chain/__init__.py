"""Recursions along a chain of states."""
