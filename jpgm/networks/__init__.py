"""Bayesian networks and the methods that query them."""
