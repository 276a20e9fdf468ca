"""A network's variables, and cases of them."""
