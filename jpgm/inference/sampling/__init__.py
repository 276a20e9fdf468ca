"""Markov chain Monte Carlo: sweeps, the runner and its diagnostics."""
