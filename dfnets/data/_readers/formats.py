"""Tells a file's format by its content, since a suffix can be wrong."""

import re
import zipfile
from pathlib import Path

from dfnets.data._readers.text import read_bytes

_SPACE = rb"(\xef\xbb\xbf)?\s*"
# How a file starts. The formats that are read go by their suffix, and the rest by a description.
_SIGNATURES = {
    ".parquet": rb"PAR1",
    ".npy": rb"\x93NUMPY",
    ".mtx": _SPACE + rb"%%MatrixMarket",
    ".graphml": _SPACE + rb"(<[?!].*?)?<(\w+:)?graphml\b",
    ".json": _SPACE + rb'(\{\s*"[^"]*"\s*:|\[\s*[\[{]|\[\s*\n)',
    "XML or HTML, but not GraphML": _SPACE + rb"<(\?xml|!DOCTYPE|html\b|table\b|gexf\b)",
    "an old Excel workbook": rb"\xd0\xcf\x11\xe0",
    "packed otherwise than by gzip": rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar",
    "a pickle, which could run code": rb"\x80[\x02-\x05]",
    "Feather": rb"ARROW1",
    "MATLAB, HDF5, SQLite or Stata data": rb"MATLAB \d|\x89HDF|SQLite format|<stata|[qrs]\x02\x01",
    "GML or DOT": rb"(Creator [^\n]*\s*)?(strict )?(di)?graph\b[^\n,;\t]*\s*[\[{]\s*\n",
    "Pajek": rb"(?i:\*(network|vertices) )",
    "DIMACS": rb"(c( [^\n]*)?\s+)*p [a-z]+ \d+ \d+",
    "an adjacency list of networkx": rb"#[^\n]*\n# GMT ",
    "Harwell-Boeing": rb"[^\n]*\n[\d ]+\r?\n[RPI][SU]A ",
    "a Markdown or LaTeX table": rb"\|[^\n]*\n\|[-:| ]*--|\\begin\{tab",
}
_BY_SUFFIX = {".pq": ".parquet", ".xml": ".graphml", ".xlsm": ".xlsx"}
_READ = {".npz", ".xlsx", *(name for name in _SIGNATURES if name.startswith("."))}
TEXT_TABLE = ".csv"


def format_of(path: Path) -> str:
    """The usual suffix of the file's format. Raises for a format that is not read."""
    start = read_bytes(path, 4096)
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if "xl/workbook.xml" in names:
            return ".xlsx"
        if all(name.endswith(".npy") for name in names):
            return ".npz"
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    suffix = _BY_SUFFIX.get(suffix, suffix)
    found = next((name for name, sign in _SIGNATURES.items() if re.match(sign, start, re.S)), None)
    if found is None or (suffix == ".npz" and start.startswith(b"PK")):  # for its reader to judge
        return suffix if suffix in _READ else TEXT_TABLE
    if found not in _READ:
        raise wrong_format(path, found)
    return found


def wrong_format(path: Path, found: str) -> ValueError:
    found = f"in the {found} format" if found in _READ else found
    return ValueError(
        f"{path} is {found}, and cannot serve here; save it as CSV, as a plain table."
    )
