"""Models that give each row one label."""
