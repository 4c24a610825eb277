"""The commands that do more than run a recipe."""
