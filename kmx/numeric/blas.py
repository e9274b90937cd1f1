"""Control of BLAS threads."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def limit_blas_threads() -> Any:
    """Return a context with one BLAS thread, since LAPACK's rounding depends on the thread count."""
    return _get_thread_controller().limit(limits=1, user_api="blas")
