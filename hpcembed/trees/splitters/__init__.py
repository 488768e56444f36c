"""Split finding: histogram, voting and exact."""
