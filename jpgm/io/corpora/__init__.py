"""Files of tagged sentences and of word counts."""
