"""Drawn embryos: the toy's frames, and all that the shipped segmenter has seen."""
