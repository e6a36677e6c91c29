"""Which configs exist, and in what order to try them. It knows no device."""
