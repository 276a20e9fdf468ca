"""Learning chains."""
