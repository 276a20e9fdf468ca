"""Work that spans several methods or model families."""
