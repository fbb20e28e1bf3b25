"""The soak: seeded accidents on the simulated GPUs, and four checks after each."""
