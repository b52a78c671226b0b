"""Methods that find materials and their abundances."""
