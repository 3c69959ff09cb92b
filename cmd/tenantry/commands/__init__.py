"""The commands' flags and help texts. Their docstrings are the user's documentation.

A command checks its flags, and then calls client/ or server/. It imports those only when it runs,
so that `tenantry --help` and shell completion start quickly.
"""
