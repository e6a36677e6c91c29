"""The data types of tuning: frozen, typed, and free of I/O."""
