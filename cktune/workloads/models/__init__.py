"""Derives problems from a Hugging Face model's config."""
