"""Single-precision matrix products by cuBLAS. Multiplying zeros keeps the GPU far from its power limit."""

from ctypes import byref, c_float, c_void_p

from cuda.bindings import driver
from driver_api import check, create_cublas, enter_primary_context
from protocol import Load, serve

SIDE = 4096


class MatrixProducts(Load):
    def __init__(self):
        enter_primary_context()
        status, self.cublas, self.handle = create_cublas()
        if status != 0:
            raise RuntimeError(f"cublasCreate returned {status}")
        self.matrices = [self.zeros() for _ in range(3)]
        self.step()

    @staticmethod
    def zeros():
        matrix = check(driver.cuMemAlloc(4 * SIDE * SIDE))
        check(driver.cuMemsetD32(matrix, 0, SIDE * SIDE))
        return c_void_p(int(matrix))

    def step(self):
        a, b, c = self.matrices
        one, zero = byref(c_float(1)), byref(c_float(0))
        for _ in range(2):
            status = self.cublas.cublasSgemm_v2(
                self.handle, 0, 0, SIDE, SIDE, SIDE, one, a, SIDE, b, SIDE, zero, c, SIDE
            )
            if status != 0:
                raise RuntimeError(f"cublasSgemm returned {status}")
        check(driver.cuCtxSynchronize())


if __name__ == "__main__":
    serve(MatrixProducts)
