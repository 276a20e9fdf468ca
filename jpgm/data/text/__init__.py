"""Words and named features, and their ids."""
