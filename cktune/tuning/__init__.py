"""What to try next, the worker that owns a device, checking and timing."""
