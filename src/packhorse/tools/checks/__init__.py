"""The programs of the built-in diagnostic tests, which `diagnostics/builtin` defines."""
