"""errors.html: the labels that are worth a second look, with their pictures."""
