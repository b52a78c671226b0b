"""What names, units, axes and map entries mean, whichever file or library they come from."""
