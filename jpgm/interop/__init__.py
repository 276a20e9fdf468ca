"""Work that spans several methods, model families or libraries."""
