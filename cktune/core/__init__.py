"""The nouns of tuning: frozen, typed, and free of I/O."""
