"""Tests that need a real GPU with nothing else running on it."""
