"""The append-only log of a run, and the other files that cktune keeps."""
