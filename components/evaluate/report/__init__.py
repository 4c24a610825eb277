"""The report's page and sections, and the result files."""
