"""What every model shares: errors, pytrees, names, arithmetic, batching and result types."""
