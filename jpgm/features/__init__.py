"""From names, templates and functions to numeric features."""
