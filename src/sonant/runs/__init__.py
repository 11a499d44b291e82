"""Training runs: recipes, run folders, resuming, and the three training commands."""
