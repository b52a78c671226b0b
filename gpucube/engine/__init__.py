"""Runs steps over tiles of pixels within a memory budget, so no method sees a whole cube."""
