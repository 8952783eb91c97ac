"""A run's report as one HTML page that needs no network.

The scripts are ES modules. The page holds each one as a data URL in its import map.
"""

import base64
import functools
import hashlib
import json
import re
import string
from collections.abc import Mapping
from importlib import resources
from urllib.parse import quote

_FILES = resources.files(__name__)
_STYLES = ("page.css", "run.css")
# Each comes after those that it uses. vendor/README.md says where they are from.
_D3_PACKAGES = ("array", "format", "interpolate", "scale", "selection", "axis")
# These characters mean something in a URL, in JSON or in HTML. The others stay readable.
_UNQUOTED = "".join(set(string.punctuation + " ") - set('%#"\\<'))


def render(data: Mapping[str, object], live: Mapping[str, object] | None = None) -> str:
    """Return the page for `data`, which is the `Report` that report.js describes.

    Only a page with `live`, which live.js describes, may connect to its server.
    """
    style = "\n".join(map(_read, _STYLES))
    report = json.dumps({**data, "live": live}, separators=(",", ":"), allow_nan=False)
    return string.Template(_read("page.html")).substitute(
        style=style,
        style_hash=f"sha256-{_digest(style)}",
        import_map=_import_map(),
        # The page's policy needs a nonce, because a module's imports inherit that and not a hash.
        # No name in the report can hold the report's own digest, so the digest is a safe nonce.
        nonce=_digest(report),
        licences=_read("vendor/LICENSES.txt"),
        connections="self" if live else "none",
        # With no "<", nothing in a name can end the element that holds it or open a comment there.
        data=report.replace("<", "\\u003c"),
    )


@functools.cache
def _import_map() -> str:
    modules = {"d3": _d3_module()}
    for name in sorted(file.name for file in _FILES.iterdir() if file.name.endswith(".js")):
        # A module in a data URL has no directory, so its relative imports become names in the map.
        modules[f"page/{name}"] = re.sub(r'(?m)from "\./(?=[\w.]+";$)', 'from "page/', _read(name))
    urls = {
        # Stack traces show the source URL in place of the whole data URL.
        name: "data:text/javascript," + quote(f"{source}//# sourceURL={name}", _UNQUOTED)
        for name, source in modules.items()
    }
    return json.dumps({"imports": urls}, indent=0)


def _d3_module() -> str:
    """Return one module for all of d3's packages.

    They are UMD builds, which would define a global if they did not find these CommonJS names.
    """
    return "\n".join(
        [
            "const exports = {}, module = {}, require = () => exports;",
            *(_read(f"vendor/d3-{name}.min.js") for name in _D3_PACKAGES),
            "export default exports;\n",
        ]
    )


def _read(name: str) -> str:
    return _FILES.joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
