"""Gibbs sweeps over the tokens of a corpus."""
