"""One run: which trial goes next, and what is logged."""
