"""The supervised loop, its losses and its devices."""
