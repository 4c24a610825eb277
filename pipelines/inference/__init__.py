"""From an exported model and new files to predictions."""
