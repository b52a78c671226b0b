"""Methods that reduce a cube to a few components."""
