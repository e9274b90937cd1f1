import errno
import os
import sys
from importlib import import_module, invalidate_caches

import numba
import numpy as np
import pytest

from kmx.numeric.jit import compiled

HEADER = "from kmx.numeric.jit.kernels import kernel\n"


class KernelPackage:
    """A package whose kernel calls a kernel in a second module, which reads a constant from a third."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        self.write_module("constant", "STEP = 1")
        self.write_module("inner", f"{HEADER}from .constant import STEP\n@kernel\ndef inner(x): return x + STEP")
        self.write_module("outer", f"{HEADER}from .inner import inner\n@kernel\ndef outer(a): a[0] = inner(a[0])")
        self.write_module("unrelated", f"{HEADER}@kernel\ndef unrelated(): return 0")

    def write_module(self, name, text):
        (self.directory / f"{name}.py").write_text(text)

    def unload_modules(self):
        for name in [name for name in sys.modules if name.startswith(self.directory.name)]:
            del sys.modules[name]
        compiled._hash_source.cache_clear()
        invalidate_caches()

    def run_kernel(self):
        """Return the result that a new process would compute, and whether it was a cache hit."""
        self.unload_modules()
        outer, values = import_module(f"{self.directory.name}.outer").outer, np.zeros(1)
        outer(values)
        return values[0], bool(outer.dispatcher.stats.cache_hits)


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    package = KernelPackage(tmp_path / "some_kernels")
    yield package
    package.unload_modules()


def test_only_dependency_changes_invalidate_cache(package):
    assert package.run_kernel() == (1, False)
    package.write_module("unrelated", f"{HEADER}@kernel\ndef unrelated(): return 5")
    package.write_module("constant", "STEP = 1\nOTHER = 2")
    assert package.run_kernel() == (1, True)
    package.write_module("constant", "STEP = 2")
    assert package.run_kernel() == (2, False)
    package.write_module("inner", f"{HEADER}@kernel\ndef inner(x): return x + 3")
    assert package.run_kernel() == (3, False)


def test_callee_accessed_as_module_attribute_invalidates_cache(package):
    package.write_module("outer", f"{HEADER}from . import inner\n@kernel\ndef outer(a): a[0] = inner.inner(a[0])")
    assert package.run_kernel() == (1, False)
    package.write_module("constant", "STEP = 2")
    assert package.run_kernel() == (2, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("fraction_kept", [0, 0.5])
def test_truncated_cache_file_triggers_one_recompilation(package, suffix, fraction_kept):
    package.run_kernel()
    files = list(package.directory.rglob(f"*.{suffix}"))
    assert len(files) == 2
    for path in files:
        os.truncate(path, int(fraction_kept * path.stat().st_size))
    assert package.run_kernel() == (1, False)
    assert package.run_kernel() == (1, True)


def test_cache_entry_with_wrong_signature_triggers_recompilation(package):
    package.run_kernel()
    import_module("some_kernels.outer").outer(np.zeros(1, np.float32))
    first, second = sorted(package.directory.rglob("outer*.nbc"))
    first.write_bytes(second.read_bytes())
    assert package.run_kernel() == (1, False)


def test_full_disk_falls_back_to_uncached_compilation(package, monkeypatch):
    def raise_error(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", raise_error)
    assert package.run_kernel() == (1, False)


def test_unwritable_cache_directory_message_names_remedy(package, monkeypatch):
    def raise_error(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", raise_error)
    messages = []
    compiled.register_compile_callback(messages.append)
    assert package.run_kernel() == (1, False)
    assert len(messages) == 1
    assert "NUMBA_CACHE_DIR" in messages[0]


@pytest.mark.parametrize("arguments", [(), ("not an array",)], ids=["missing argument", "typing error"])
def test_invalid_call_keeps_cache(package, arguments):
    package.run_kernel()
    with pytest.raises((TypeError, numba.TypingError)):
        import_module("some_kernels.outer").outer(*arguments)
    assert package.run_kernel() == (1, True)


@pytest.mark.parametrize("error_type", [ValueError, TypeError])
def test_kernel_exception_is_not_retried(package, error_type):
    package.write_module("failing", f"{HEADER}@kernel\ndef failing(a):\n    a[0] += 1\n    raise {error_type.__name__}")
    values = np.zeros(1)
    with pytest.raises(error_type):
        import_module("some_kernels.failing").failing(values)
    assert values[0] == 1
