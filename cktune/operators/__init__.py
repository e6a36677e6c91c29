"""The built-in operators, a folder each, and the loading of a user's own."""
