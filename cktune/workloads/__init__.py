"""Selects the problems to tune, from typed sizes, tables, models and exports."""
