"""JAX, with its allocator as the environment leaves it."""

import jax
import jax.numpy as jnp
import numpy as np
from protocol import BLOCK_BYTES, ELEMENTS, PASSES, Framework, fingerprint, serve


class Jax(Framework):
    # JAX has no class for it, and eager operations report it as a ValueError. The text tells.
    out_of_memory = (jax.errors.JaxRuntimeError, ValueError)

    def __init__(self):
        super().__init__()
        self.data = jnp.zeros(ELEMENTS, jnp.float32)
        self.advance = jax.jit(lambda values: values * 0.5 + 1, donate_argnums=0)
        self.product = jax.jit(lambda matrix: jnp.maximum(matrix @ matrix.T, 0))

    def step(self):
        for _ in range(PASSES):
            self.data = self.advance(self.data)
        self.data.block_until_ready()

    def compute(self):
        # Small whole numbers multiply exactly, whichever algorithm the autotuner picks.
        matrix = np.random.default_rng(0).integers(-4, 5, (128, 128)).astype(np.float32)
        return fingerprint(np.asarray(self.product(matrix)))

    def take_block(self):
        return jnp.zeros(BLOCK_BYTES // 4, jnp.float32).block_until_ready()


if __name__ == "__main__":
    serve(Jax)
