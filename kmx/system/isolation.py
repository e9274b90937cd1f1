"""Calling a function in a child process, so that a crash in compiled code does not end this one."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

# multiprocessing is unsuitable: it imports the user's main module again, and fails inside a daemonic worker.
_CHILD_SCRIPT = """
import os, pickle, sys
output = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = pickle.load(sys.stdin.buffer)
try:
    function, arguments = pickle.load(sys.stdin.buffer)
    outcome = function(*arguments), None
except Exception as error:
    from kmx.errors import KmxError
    outcome = None, error if isinstance(error, KmxError) else ChildProcessError(str(error) or type(error).__name__)
pickle.dump(outcome, output)
output.close()
"""


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any, timeout_seconds: float) -> T:
    """Return `function(*arguments)`, which must be picklable, from a child process whose own output is discarded.

    A KmxError is raised again here. Any other exception, a crash or a timeout raises ChildProcessError.
    """
    request = pickle.dumps(sys.path) + pickle.dumps((function, arguments))
    command = [sys.executable, "-P", "-c", _CHILD_SCRIPT]
    try:
        child = subprocess.run(command, input=request, capture_output=True, timeout=timeout_seconds)
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"the parser did not finish in {timeout_seconds:.0f} seconds") from None
    if child.returncode:
        raise ChildProcessError(f"the parser crashed with exit code {child.returncode}")
    result, error = pickle.loads(child.stdout)
    if error:
        raise error
    return result
