"""The models, and what a user asks of them."""
