"""Finding, in user source code, the reads that native code performs and that no audit event reports."""

import ast
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

from kmx.fitting.user_files import FileReference
from kmx.records import CallableReference

_FILE_NAME = re.compile(r"[^\n\0*?{}<>|]{0,250}[^\W.]\.[A-Za-z]\w{0,11}|/(?:[\w.-]+/)+[\w.-]+")
# Functions that open their first argument from native code, by their fully qualified names.
_NATIVE_READER = re.compile(
    r"""h5py\.(File|h5f\.open) | tables\.open_file | netCDF4\.\w*Dataset | xarray\.(open|load)_\w+
    | pandas\.(read_(parquet|feather|orc|hdf)|HDFStore) | (anndata|scanpy)\.(io\.)?read\w*
    | pyarrow\.(\w+\.)?(read_\w+|open_(file|stream|csv)|memory_map|OSFile|ParquetFile|ParquetDataset|dataset)
    | polars\.(read|scan)_\w+ | faiss\.read_\w+ | cv2\.(imread|VideoCapture) | onnxruntime\.InferenceSession
    | safetensors\.(safe_open|\w+\.load_file) | torch\.jit\.load | (lmdb|rasterio|shelve|dbm(\.\w+)?)\.open
    | .*\.fopen""",
    re.VERBOSE,
)
# Clients whose connections and queries run entirely in native code.
_NATIVE_CLIENTS = {"MySQLdb", "apsw", "duckdb", "grpc", "psycopg", "psycopg2", "pycurl", "pyodbc", "rpy2", "zmq"}
_SOURCE_DIRECTORY = re.compile(
    r"(pathlib\.)?Path\(__file__\)(\.resolve\(\))?\.parent|(os\.)?path\.dirname\((os\.path\.abspath\(__file__\)|__file__)\)"
)
_SQL_ATTACH = re.compile(r"(?is)\battach\s+(database\s|['\"?:{])")


@dataclass
class SourceScan:
    file_names: set[str] = field(default_factory=set)
    """The string literals that have the form of a file name."""
    native_reads: list[tuple[str, str]] = field(default_factory=list)
    """Each call of a native reader whose path is not a literal: the function, and the variable passed, if any."""
    native_clients: set[str] = field(default_factory=set)
    imported_packages: set[str] = field(default_factory=set)


@cache
def scan_source(reference: CallableReference) -> SourceScan:
    """Scan the file of `reference` and the local modules that it imports. Other references have an empty scan."""
    scan = SourceScan()
    if isinstance(reference, FileReference):
        for path, text in reference.files:
            if path in reference.imported:
                with suppress(SyntaxError, ValueError):
                    _scan_module(ast.parse(text), scan)
    return scan


def _scan_module(module: ast.Module, scan: SourceScan) -> None:
    # A script's entry point does not run in a worker.
    module.body = [s for s in module.body if not (isinstance(s, ast.If) and "__main__" in ast.unparse(s.test))]
    qualified_names: dict[str, str] = {}
    assigned_values: dict[str, list[ast.expr]] = {}
    for node in (nodes := list(ast.walk(module))):
        match node:
            case ast.Import():
                qualified_names |= {alias.asname: alias.name for alias in node.names if alias.asname}
                scan.imported_packages.update(alias.name.partition(".")[0] for alias in node.names)
            case ast.ImportFrom(module=str(name), level=0):
                qualified_names |= {alias.asname or alias.name: f"{name}.{alias.name}" for alias in node.names}
                scan.imported_packages.add(name.partition(".")[0])
            case ast.Assign(targets=[target]):
                assigned_values.setdefault(ast.unparse(target), []).append(node.value)
            case ast.For(target=target) | ast.AugAssign(target=target) | ast.comprehension(target=target):
                assigned_values.setdefault(ast.unparse(target), []).extend([target, target])
            case ast.Constant(value=str(text)) if _SQL_ATTACH.search(text):
                scan.native_clients.add("SQLite's ATTACH")
    scan.native_clients |= scan.imported_packages & _NATIVE_CLIENTS
    scan.file_names.update(filter(_FILE_NAME.fullmatch, _list_string_literals(nodes)))
    for node in nodes:
        if isinstance(node, ast.BinOp) and _FILE_NAME.fullmatch(path := _evaluate_path(node, assigned_values) or ""):
            scan.file_names.add(path)
        if isinstance(node, ast.Call) and (arguments := [*node.args, *(keyword.value for keyword in node.keywords)]):
            head, dot, rest = ast.unparse(node.func).partition(".")
            if _NATIVE_READER.fullmatch(function := f"{qualified_names.get(head, head)}{dot}{rest}"):
                if literal_path := _evaluate_path(arguments[0], assigned_values):
                    scan.file_names.add(literal_path)
                else:
                    scan.native_reads.append((function, ast.unparse(arguments[0]).removeprefix("self.")))


def _list_string_literals(nodes: list[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _evaluate_path(node: ast.expr, assigned_values: dict[str, list[ast.expr]]) -> str | None:
    """Return the constant path that `node` builds, or None. The source file's directory evaluates to `.`."""
    text = ast.unparse(node)
    if _SOURCE_DIRECTORY.fullmatch(text):
        return "."
    match node:
        case ast.Constant(value=str() | bytes() as value):
            return os.fsdecode(value)
        case ast.Name() | ast.Attribute() if len(values := assigned_values.get(text, [])) == 1:
            return _evaluate_path(values[0], assigned_values | {text: []})
        case ast.BinOp(op=ast.Div()):
            operands = [node.left, node.right]
        case ast.Call() if re.fullmatch(r"str|(pathlib\.)?Path|(os\.)?path\.join", ast.unparse(node.func)):
            operands = node.args
        case ast.Call() if re.fullmatch(r"(pathlib\.)?Path\(__file__\)\.with_name", ast.unparse(node.func)):
            operands = node.args
        case _:
            return None
    parts = [part for operand in operands if (part := _evaluate_path(operand, assigned_values))]
    return str(PurePath(*parts)) if parts and len(parts) == len(operands) else None
