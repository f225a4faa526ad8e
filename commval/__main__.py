"""`python -m commval` starts the command line, whose package the core does not depend on."""

from pkgutil import resolve_name

resolve_name("commval_cli:main")()
