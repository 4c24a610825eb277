"""What two or more components need."""
