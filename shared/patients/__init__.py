"""Patients' IDs, groups and parts, and whom weights have seen."""
