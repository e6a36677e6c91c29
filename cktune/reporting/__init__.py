"""From logs to rankings, tables, exports and comparisons."""
