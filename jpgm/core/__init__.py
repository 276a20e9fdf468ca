"""What every model shares: errors, checks, pytrees, display and arithmetic."""
