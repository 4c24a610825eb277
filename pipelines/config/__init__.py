"""Recipes and sites: their tables, and reading them."""
