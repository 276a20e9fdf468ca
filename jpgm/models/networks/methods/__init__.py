"""The inference methods of networks."""
