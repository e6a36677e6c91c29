"""Chooses the configs to export, and writes them as a C++ header."""
