"""Families of observations, each with a density for every state."""
