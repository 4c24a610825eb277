"""The model `auto`: ridge heads on frozen encoders, a fine-tuned network where that pays, and their calibration."""
