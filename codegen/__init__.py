"""Generates the driver layer from NVIDIA's headers and annotations.toml."""
