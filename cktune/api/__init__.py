"""All that the command line can do, without the command line."""
