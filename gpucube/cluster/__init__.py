"""Methods that group pixels."""
