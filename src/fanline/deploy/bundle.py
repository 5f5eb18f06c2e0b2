"""The files that run an app on AWS, as a zip for Lambda or as a folder for `docker build`."""

import hashlib
import importlib.metadata
import os
import py_compile
import re
import shutil
import stat
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fanline
from fanline.backends.aws.settings import listed
from fanline.deploy.project import Project
from fanline.errors import ConfigError, UsageError
from fanline.extensions import COMMAND_GROUP
from fanline.settings import find_file

Files = dict[str, Path]
"""By their names in the bundle."""

LARGEST = 250 * 2**20
"""Lambda's limit, unzipped."""
SOURCE_ONLY = ("http-ece",)
"""Dependencies that are pure Python but have no published wheel, so one built here suits any platform."""
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)+[A-Za-z0-9+/]{20}")
_NOT_SOURCE = {"tests", "build", "dist"}

DOCKERFILE = """\
FROM --platform=linux/{platform} public.ecr.aws/docker/library/python:{python}-slim
WORKDIR /app
COPY . .
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1
# Compiled ahead of time, since start-up time is scale-from-zero time.
RUN python -m compileall -q . || true
USER 10001
ENTRYPOINT ["python", "-m", "fanline.deploy.boot"]
"""


@contextmanager
def gathered(project: Project) -> Iterator[Files]:
    own = sources(project)
    with tempfile.TemporaryDirectory(prefix="fanline-bundle-") as scratch:
        if project.config.packages:
            if not (folder := Path(project.config.packages)).is_dir():
                raise ConfigError(f"aws.packages: {folder} is not a folder")
        else:
            wanted, wheels = requirements(project), str(Path(scratch, "wheels"))
            if unbuilt := [each for each in wanted if each.startswith(SOURCE_ONLY)]:
                _pip(project, "wheel", "--no-deps", "--wheel-dir", wheels, *unbuilt)
                wanted += ["--find-links", wheels]
            install(project, wanted, folder := Path(scratch, "packages"))
        package = Path(fanline.__file__).parent
        # `fanline --version` reads it.
        version, metadata = importlib.metadata.version("fanline"), Path(scratch, "METADATA")
        metadata.write_text(f"Metadata-Version: 2.1\nName: fanline\nVersion: {version}\n")
        entries = importlib.metadata.distribution("fanline").entry_points.select(group=COMMAND_GROUP)
        commands = Path(scratch, "entry_points.txt")
        commands.write_text(f"[{COMMAND_GROUP}]\n" + "".join(f"{e.name} = {e.value}\n" for e in entries))
        # pip's scripts and their records name this machine's Python, and so would differ from build to build.
        packages = {
            name: path
            for name, path in _under(folder).items()
            if not re.match(r"bin/|fanline[/-]|[^/]+\.dist-info/RECORD$", name)
        }
        packages |= {f"fanline/{name}": path for name, path in _under(package).items()}
        packages[f"fanline-{version}.dist-info/METADATA"] = metadata
        packages[f"fanline-{version}.dist-info/entry_points.txt"] = commands
        yield dict(sorted((packages | own).items()))


def sources(project: Project) -> Files:
    """The Python files here, the settings, and what `include` names. So no key or `.env` goes by accident."""
    found: Files = {}
    packages = Path(project.config.packages or os.devnull).resolve()
    for folder, inner, names in os.walk("." if project.has_own_code else os.devnull):
        inner[:] = [name for name in inner if _is_source(Path(folder, name), packages)]
        found |= {(path := Path(folder, name)).as_posix(): path for name in names if name.endswith(".py")}
    for pattern in listed(project.config.include):
        if Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise ConfigError(f'aws.include: "{pattern}" is outside this folder')
        matches = [
            f for path in Path().glob(pattern) for f in (_under(path).values() if path.is_dir() else [path])
        ]
        if not matches:
            raise ConfigError(f'aws.include: no file matches "{pattern}"')
        found |= {path.as_posix(): path for path in matches}
    if (settings := find_file()) and settings.is_file():
        found["fanline.toml"] = settings
    for path in found.values():
        if _PRIVATE_KEY.search(_read(path)):
            raise ConfigError(f"{path} holds a private key: leave it out, and name it under [aws.secrets]")
    if (source := project.spec.partition(":")[0]).endswith(".py") and source not in found:
        raise ConfigError(f"{source} would not be in the bundle: add it to include under [aws]")
    return found


def requirements(project: Project) -> list[str]:
    """Arguments for pip: what Fanline needs, and the user's own."""
    extras = {"aws", *(["web"] if project.services else [])}
    wanted = []
    for line in importlib.metadata.requires("fanline") or ():
        requirement, _, marker = line.partition(";")
        if not (extra := re.search(r"extra == .(\w+)", marker)) or extra[1] in extras:
            wanted.append(requirement.strip())
    own = project.config.requirements_file or (
        "requirements.txt" if Path("requirements.txt").exists() else None
    )
    return [*wanted, *(["--requirement", own] if own else [])]


def install(project: Project, arguments: list[str], into: Path) -> None:
    glibc = 26 if project.python == "3.11" else 34  # Of the Linux that Lambda runs this Python on.
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    options = [
        "--no-compile",
        "--target",
        str(into),
        "--only-binary=:all:",
        "--python-version",
        project.python,
    ]
    options += [f"--platform={platform}_{_machine(project)}" for platform in platforms]
    _pip(project, "install", *options, *arguments)


def digest(files: Files, python: str) -> str:
    """The same for the same contents, so that unchanged code is not deployed again."""
    whole = hashlib.sha256(python.encode())
    for name, path in files.items():
        whole.update(os.fsencode(name) + b"\0" + hashlib.sha256(_read(path)).digest())
    return whole.hexdigest()[:32]


def key_prefix(project: Project) -> str:
    """It names the app's own files, so that `check` can tell that they have changed without running pip."""
    return f"bundles/{digest(dict(sorted(sources(project).items())), project.python)[:12]}-"


def write_zip(files: Files, python: str, target: Path) -> None:
    """With bytecode, if this Python can make it: Lambda's disk is read-only, so each start would compile."""
    compiles = python == "{}.{}".format(*sys.version_info)
    with (
        zipfile.ZipFile(target, "w") as archive,
        tempfile.TemporaryDirectory() as scratch,
        warnings.catch_warnings(action="ignore"),
    ):

        def add(name: str, path: Path) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | _mode(path)) << 16
            archive.writestr(entry, _read(path), zipfile.ZIP_DEFLATED, 1)

        compiled = Path(scratch, "compiled")
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        for name, path in files.items():
            add(name, path)
            if (
                compiles
                and name.endswith(".py")
                and py_compile.compile(str(path), str(compiled), name, invalidation_mode=unchecked, quiet=2)
            ):
                cached = f"{Path(name).stem}.{sys.implementation.cache_tag}.pyc"
                add((Path(name).parent / "__pycache__" / cached).as_posix(), compiled)
        size = sum(entry.file_size for entry in archive.infolist())
    if size > LARGEST:
        target.unlink()
        raise ConfigError(
            f"the bundle is {size >> 20} MB, and Lambda takes {LARGEST >> 20}: trim it, or use Ecs"
        )


def write_context(files: Files, project: Project, target: Path) -> None:
    if _is_context(target):
        shutil.rmtree(target)
    elif target.exists() and (target.is_file() or any(target.iterdir())):
        raise UsageError(f"{target} is in use: name a new folder, or a file that ends in .zip")
    target.mkdir(parents=True, exist_ok=True)
    platform = "arm64" if project.config.architecture == "arm64" else "amd64"
    (target / "Dockerfile").write_text(DOCKERFILE.format(platform=platform, python=project.python))
    (target / ".fanline-bundle").touch()
    for name, path in files.items():
        (copy := target / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(_read(path))
        copy.chmod(_mode(path))
    for folder, _, _ in os.walk(target):  # Whatever the umask, the image's user must be able to enter them.
        Path(folder).chmod(0o755)


def _mode(path: Path) -> int:
    return 0o755 if os.access(path, os.X_OK) else 0o644


def _pip(project: Project, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = "".join(done.stderr.strip().splitlines()[-1:]).removeprefix("ERROR: ")
        raise ConfigError(
            f"pip cannot get wheels for Python {project.python} on Linux {_machine(project)}: {cause}. "
            "Mend the requirements, or install them in a folder yourself and name it as packages under [aws]"
        )


def _machine(project: Project) -> str:
    return "aarch64" if project.config.architecture == "arm64" else "x86_64"


def _is_context(folder: Path) -> bool:
    return (folder / ".fanline-bundle").exists() and not Path.cwd().is_relative_to(folder.resolve())


def _is_source(folder: Path, packages: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_left_out = (
        folder.name.startswith(".") or folder.as_posix() in _NOT_SOURCE or folder.name == "node_modules"
    )
    return not (is_environment or is_left_out or _is_context(folder) or folder.resolve() == packages)


def _under(top: Path) -> Files:
    return {
        Path(folder, name).relative_to(top).as_posix(): Path(folder, name)
        for folder, _, names in os.walk(top, followlinks=True)
        for name in names
        if not name.endswith(".pyc")
    }


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot bundle {path}: {error.strerror}") from None
