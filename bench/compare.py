#!/usr/bin/env python3
"""Compares the bare driver, Aliquot and other launchers. docs/benchmarks.md has the method."""

from comparison.command import main

if __name__ == "__main__":
    main()
