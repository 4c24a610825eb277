"""From sheets and names to who is who."""
