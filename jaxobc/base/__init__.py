"""What every layer shares: pytrees, samples, spaces, result types and input checks."""
