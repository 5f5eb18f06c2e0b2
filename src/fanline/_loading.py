"""Find the app that a command names: `app.py`, `pkg.mod` or `pkg.mod:app`."""

import ast
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from fanline.app import App
from fanline.errors import UsageError
from fanline.settings import suggestion


def load_app(spec: str) -> App:
    source, _, attribute = (
        spec.rpartition(":") if spec.rpartition(":")[2].isidentifier() and ":" in spec else (spec, "", "")
    )
    module = _from_file(Path(source)) if source.endswith(".py") or "/" in source else _from_name(source)
    names = (
        [attribute]
        if attribute
        else [n for n, value in vars(module).items() if isinstance(value, App)] or ["app"]
    )
    apps = {app: name for name in names if isinstance(app := getattr(module, name, None), App)}
    if not apps:
        advice = f" called {attribute}" if attribute else ": name the file or module that makes it"
        raise UsageError(f"{source} has no App{advice}")
    if len(apps) > 1:
        raise UsageError(f"{source} has several apps: name one, as in {source}:{names[0]}")
    (app := next(iter(apps))).load()
    return app


def _from_file(path: Path) -> ModuleType:
    if not path.exists():
        raise UsageError(
            f"there is no file {path}{suggestion(str(path), map(str, path.parent.glob('*.py')))}"
        )
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(f"{path} is not a Python file")
    file = path.resolve()
    code = ast.parse(file.read_bytes(), file)
    root = _import_root(file, code)
    name, *aliases = dict.fromkeys(_names(file, root))
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)  # Its __init__.py may import the file.
    if (loaded := sys.modules.get(name)) and root != file.parent:
        module = loaded
    else:
        # Under its own name, so that a neighbour's `import app` gets this very module, unless that name is taken.
        name = f"fanline_app_{name}" if loaded else name
        found = importlib.util.spec_from_file_location(name, file)
        assert found
        module = sys.modules[name] = importlib.util.module_from_spec(found)
    for alias in aliases:
        sys.modules.setdefault(alias, module)
    if module is not loaded:
        exec(compile(code, file, "exec"), vars(module))
        if package:
            vars(sys.modules[package]).setdefault(file.stem, module)
    return module


def _import_root(file: Path, code: ast.Module) -> Path:
    """The folder that the file's module is named from: above the outermost package that it shows it is in.

    An `__init__.py` shows that, and so do `from . import x`, and an import that names a folder above the file.
    """
    named, levels = set(), 0
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            named |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            levels = max(levels, node.level)
            named |= set() if node.level else {(node.module or "").partition(".")[0]}
    root = file.parent
    for level, folder in enumerate(file.parents, 1):
        is_package = folder == root and (folder / "__init__.py").exists()
        # In shop/shop/worker.py, `import shop` means the inner one.
        is_named = folder.name in named and folder.name not in file.relative_to(folder).parts[:-1]
        if (is_package or is_named or level <= levels) and _is_importable(folder, file):
            root = folder.parent
    return root


def _names(file: Path, root: Path) -> Iterator[str]:
    """Put the file's folders on the path. Yield its module's name, then any others that now lead to it."""
    sys.path.insert(0, str(root))
    # As `python app.py` and `python -m` would have them, but last, so that shop/email.py hides nothing.
    sys.path += [str(folder) for folder in (file.parent, Path.cwd()) if file.is_relative_to(folder)]
    for folder in (root, *file.parents):
        parts = file.relative_to(folder).with_suffix("").parts
        if folder == root or (str(folder) in sys.path and _finds(parts[0], sys.path, file)):
            yield ".".join(parts).removesuffix(".__init__")


def _is_importable(folder: Path, file: Path) -> bool:
    """Whether its name would lead to it, and not to a library or to a module beside the file."""
    beside = [] if (file.parent / "__init__.py").exists() else [str(file.parent)]
    return folder.name.isidentifier() and _finds(folder.name, [*beside, str(folder.parent), *sys.path], file)


def _finds(name: str, search: list[str], file: Path) -> bool:
    found = getattr(sys.modules.get(name), "__spec__", None) or PathFinder.find_spec(name, search)
    places = (found.submodule_search_locations or [found.origin]) if found else []
    return any(place and file.is_relative_to(Path(place).resolve()) for place in places)


def _from_name(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f'"{name}" is not a file or a module, such as app.py or pkg.mod')
    if name.partition(".")[0] != "fanline":
        sys.path.insert(0, str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise UsageError(
                f'there is no module "{name}" in {Path.cwd()}, or installed; for a file, end its name with .py'
            ) from None
        raise
