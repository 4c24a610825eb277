"""From paths to frames, hours and masks."""
