"""Compilers, the cache, precompiled objects and code object metadata."""
