"""An export in use: `cktune.load`, and the lookups and calls that it gives."""
