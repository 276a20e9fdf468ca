"""Markov chain Monte Carlo on NumPyro, for any pure step function."""
