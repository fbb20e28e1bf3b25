"""The comparison of launchers, which needs only the standard library."""
