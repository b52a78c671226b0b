"""What is done with fitted models: saving, loading, and applying them to other cubes."""
