"""Sheets, text, and the tables that steps exchange."""
