"""A package, so that its cluster stops before the next suite starts."""
