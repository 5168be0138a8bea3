"""The paths, for the files that still import them from here."""

from checkout import BUILD, ROOT  # noqa: F401
