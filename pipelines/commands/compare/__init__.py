"""`embryoflow compare`: evaluates anyone's predictions, and sets runs side by side."""
