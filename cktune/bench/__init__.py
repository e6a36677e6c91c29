"""What runs in the worker process that owns a device: tensors, the check and the timers."""
