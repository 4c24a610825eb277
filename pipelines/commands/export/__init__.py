"""`embryoflow export`: a finished run's result files and models, in a folder."""

ERRORS_PAGE = "errors.html"
