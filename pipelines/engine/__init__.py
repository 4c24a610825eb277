"""Plans, keys, the cache, and doing one step."""
