"""Reads problems from CSV files."""
