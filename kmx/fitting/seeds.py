"""Pass a run's seed to third-party code."""

import copy
import random
import re
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from kmx.fitting.parameters import get_nonstandard_seed_names, get_parameter_names, get_seed_names
from kmx.fitting.user_files import activate_imports
from kmx.records import CallableReference


def call_with_seeded_instance[T](
    cls: type, code: CallableReference, params: Mapping[str, Any], seed: int, callback: Callable[[Any], T]
) -> T:
    """Call `callback` with a new instance of `cls`, constructed from a copy of `params` and `seed`."""
    names = (*get_seed_names(cls), *(name for name in get_nonstandard_seed_names(cls) if name not in params))
    with activate_imports(code) as modules:
        while True:
            seed_generators(seed, modules.values())
            seeds = {name: np.random.default_rng(seed) if name == "rng" else seed for name in names}
            try:
                return callback(cls(**copy.deepcopy(dict(params)), **seeds))
            except Exception as error:
                # `**kwargs` may be forwarded to a callee that accepts only one of the seed names, or none.
                guessed_names = {*names} - {*get_parameter_names(cls)}
                rejected = [word for word in re.findall(r"\w+", str(error)) if word in guessed_names]
                if not rejected:
                    raise
                # Drop only the first, since the message may also list the accepted names.
                names = tuple(name for name in names if name != rejected[0])


def seed_generators(seed: int, modules: Iterable[ModuleType]) -> None:
    """Seed the global random generators, and the module-level ones of `modules`, from `seed`."""
    np.random.seed(seed)
    random.seed(seed)
    entropy = random.Random(f"entropy {seed}")
    for module in modules:
        # A generator created at import would otherwise keep its state from the worker's previous run.
        for value in vars(module).values():
            if isinstance(value, np.random.Generator):
                value.bit_generator.state = type(value.bit_generator)(entropy.getrandbits(64)).state
            elif isinstance(value, np.random.RandomState | random.Random):
                value.seed(entropy.getrandbits(32))
