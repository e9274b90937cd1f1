"""The numpydoc sections and doctests of every object that users reach from `kmx`."""

import dataclasses
import doctest
import inspect
import re
import subprocess
import sys
from annotationlib import Format
from functools import cached_property
from typing import get_args

import pytest

import kmx
from kmx.algorithms import Algorithm
from kmx.analysis.capabilities import OutlierDetector, Repartitioner

# Estimators inherit these from their algorithms, but only kmx calls them.
INTERNAL_METHODS = {name for protocol in (Algorithm, OutlierDetector, Repartitioner) for name in vars(protocol)}
INTERNAL_METHODS.add("uses_seed")


def is_defined_in_kmx(obj):
    return str(getattr(obj, "__module__", "")).partition(".")[0] == "kmx"


def get_signature(function):
    # Annotations may name modules that are imported only under TYPE_CHECKING.
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def list_public_members(cls):
    """Return the public methods and property getters of `cls` that kmx defines, as (function, is_property)."""
    internal = INTERNAL_METHODS if hasattr(cls, "fit_validated") else ()
    members = []
    for name, member in inspect.getmembers(cls):
        if isinstance(member, property | cached_property):
            function, is_property = member.fget if isinstance(member, property) else member.func, True
        else:
            function, is_property = member, False
        is_public = not name.startswith("_") and name not in internal
        if is_public and inspect.isroutine(function) and is_defined_in_kmx(function):
            members.append((inspect.unwrap(function), is_property))
    return members


def list_public_fields(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    return [field for field in fields if not field.name.startswith("_")]


def collect_public_objects():
    """Return the exported objects and, recursively, their members and the classes that they return or hold."""
    objects, properties, pending = [], [], [kmx]
    while pending:
        obj = pending.pop()
        if inspect.ismodule(obj):
            pending += [getattr(obj, name) for name in obj.__all__]
        elif get_args(obj):
            pending += get_args(obj)
        elif is_defined_in_kmx(obj) and obj not in objects:
            objects.append(obj)
            if inspect.isclass(obj):
                pending += [field.type for field in list_public_fields(obj)]
                for function, is_property in list_public_members(obj):
                    pending.append(get_signature(function).return_annotation if is_property else function)
                    properties += [function] * is_property
            else:
                pending.append(get_signature(obj).return_annotation)
    return objects, list(dict.fromkeys(properties))


def parse_sections(obj):
    """Return the body of each numpydoc section in the docstring that `obj` itself has, by title."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(obj.__doc__ or ""), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def parse_entry_names(section):
    headers = (line.partition(":")[0] for line in section.splitlines() if line[:1].strip())
    return [name for header in headers for name in re.findall(r"\w+", header)]


def get_qualified_name(obj):
    return obj.__qualname__


OBJECTS, PROPERTIES = collect_public_objects()
FUNCTIONS = [obj for obj in OBJECTS if not inspect.isclass(obj)]
CLASSES = [obj for obj in OBJECTS if inspect.isclass(obj)]


def test_collection_includes_returned_classes_and_their_methods():
    names = set(map(get_qualified_name, OBJECTS))
    assert {"KMeans", "ari", "Diagnostics", "Curve", "_Estimator.predict"} <= names
    assert get_signature(kmx.cluster).return_annotation.assign in OBJECTS


@pytest.mark.parametrize("function", FUNCTIONS, ids=get_qualified_name)
def test_function_documents_parameters_and_return_value(function):
    signature, sections = get_signature(function), parse_sections(function)
    expected = [name for name in signature.parameters if name != "self"]
    assert sorted(parse_entry_names(sections.get("Parameters", ""))) == sorted(expected)
    assert signature.return_annotation is None or "Returns" in sections


@pytest.mark.parametrize("cls", CLASSES, ids=get_qualified_name)
def test_class_documents_each_field_once(cls):
    sections = parse_sections(cls)
    documented = parse_entry_names(sections.get("Parameters", "") + "\n" + sections.get("Attributes", ""))
    assert [field.name for field in list_public_fields(cls) if documented.count(field.name) != 1] == []


@pytest.mark.parametrize("getter", PROPERTIES, ids=get_qualified_name)
def test_property_has_docstring(getter):
    assert getter.__doc__


@pytest.mark.parametrize("obj", OBJECTS, ids=get_qualified_name)
def test_example_is_self_contained_and_passes(obj, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(parse_sections(obj).get("Examples", ""), {}, obj.__name__, None, None)
    result = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("obj", OBJECTS, ids=get_qualified_name)
def test_source_is_an_ordinary_definition(obj):
    assert re.search(rf"^\s*(def|class) {obj.__name__}\b", inspect.getsource(obj), re.MULTILINE)


def test_algorithms_and_command_line_import_without_scikit_learn():
    code = (
        "import sys, kmx.cli; assert 'numpy' not in sys.modules;"
        "from kmx.algorithms import collect_diagnostic_metrics; collect_diagnostic_metrics();"
        "print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
