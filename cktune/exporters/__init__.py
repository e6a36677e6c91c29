"""Chooses the configs to hand over."""
