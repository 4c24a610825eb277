"""Reading frames, videos and crops."""
