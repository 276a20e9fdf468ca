"""The features of log-linear models."""
