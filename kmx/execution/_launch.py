"""Entry script of a worker process. Arguments: the parent pipe's descriptor, the parent's PID, and `sys.path`."""

import gc
import os
import sys


def _exit_with_parent(parent_pipe: int, parent_pid: int) -> None:
    """Terminate this process when `parent_pid` exits. Only that process holds the write end of `parent_pipe`."""
    if sys.platform == "linux":
        import fcntl

        # When the pipe closes, SIGIO terminates the whole process group, even inside native code.
        fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)
    else:
        import threading

        import psutil

        def wait_for_exit(parent: psutil.Process) -> None:
            parent.wait()
            os._exit(1)

        threading.Thread(target=wait_for_exit, args=(psutil.Process(parent_pid),), daemon=True).start()


if __name__ == "__main__":
    sys.path[:] = sys.argv[3:]
    _exit_with_parent(int(sys.argv[1]), int(sys.argv[2]))
    # Imports allocate many objects and no garbage.
    gc.disable()
    from kmx.execution.worker import run_worker

    gc.freeze()
    gc.enable()
    run_worker()
