"""`embryoflow init`: the one place that guesses. It writes each guess into a recipe, and asks where two fit."""
