"""The formats of the UAI inference competitions."""
