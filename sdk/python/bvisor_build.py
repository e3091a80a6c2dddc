"""Builds wheels that hold the static binary: as pip's build backend, and as a script for `make dist`."""

import base64
import hashlib
import io
import os
import platform
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = (ROOT / "VERSION").read_text().strip()
NAME = f"bvisor-{VERSION}"
SOURCE = ROOT / "sdk/python/src"
BINARY = "bvisor/bin/bvisor"
# An sdist lists its files here, since git cannot.
MANIFEST = "SOURCES.txt"
GO_ARCH = {"x86_64": "amd64", "aarch64": "arm64"}
# Each is the oldest release that has been tested.
EXTRAS = {
    "inspect": "inspect-ai>=0.3.299",
    "openai-agents": "openai-agents>=0.30.0",
    "deepagents": "deepagents>=0.7.32",
    "ray": "ray>=2.61.0",
}
REQUIREMENTS = "".join(
    f'Provides-Extra: {extra}\nRequires-Dist: {package}; extra == "{extra}"\n' for extra, package in EXTRAS.items()
)
ENTRY_POINTS = b"""[console_scripts]
bvisor = bvisor.__main__:main

[inspect_ai]
bvisor = bvisor.inspect_ai
"""
METADATA = f"""Metadata-Version: 2.2
Name: bvisor
Version: {VERSION}
Summary: Run untrusted commands in a Linux sandbox that starts in milliseconds
License: Apache-2.0
Requires-Python: >=3.10
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
{REQUIREMENTS}""".encode()


def compile_binary(machine: str, to: Path) -> None:
    go = shutil.which(os.environ.get("GO", "go"))
    if go is None:
        sys.exit("building bvisor from source takes Go on PATH; a wheel from `make dist` needs nothing")
    # An unpacked sdist may lie inside some other repository, which Go would ask for a revision.
    flags = ["-buildvcs=false", "-trimpath", "-ldflags", f"-s -w -X main.version={VERSION}"]
    subprocess.run(
        [go, "build", *flags, "-o", to, "./cmd/bvisor"],
        cwd=ROOT,
        env=os.environ | {"CGO_ENABLED": "0", "GOOS": "linux", "GOARCH": GO_ARCH[machine]},
        check=True,
    )


def package_files(binary: Path) -> dict[str, bytes]:
    paths = [*sorted(SOURCE.glob("bvisor/*.py")), SOURCE / "bvisor/py.typed"]
    files = {str(path.relative_to(SOURCE)): path.read_bytes() for path in paths}
    return files | {BINARY: binary.read_bytes()}


def write_wheel(contents: dict[str, bytes], platforms: list[str], directory: Path) -> str:
    info = f"{NAME}.dist-info"
    tags = "".join(f"Tag: py3-none-{each}\n" for each in platforms)
    files = contents | {
        f"{info}/LICENSE": (ROOT / "LICENSE").read_bytes(),
        f"{info}/METADATA": METADATA,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: bvisor_build\nRoot-Is-Purelib: false\n{tags}".encode(),
        f"{info}/entry_points.txt": ENTRY_POINTS,
    }
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    wheel_name = f"{NAME}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(directory / wheel_name, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # Its date is fixed, so that builds are reproducible.
            entry.external_attr = (stat.S_IFREG | (0o755 if name == BINARY else 0o644)) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return wheel_name


def this_machine() -> str:
    machine = platform.machine()
    if sys.platform != "linux" or machine not in GO_ARCH:
        sys.exit(f"bvisor runs on Linux on x86_64 or aarch64, not on {sys.platform} on {machine}")
    return machine


def wrap_binary(binary: Path | str, wheel_directory: str) -> str:
    """Build a wheel around a binary for this machine."""
    return write_wheel(package_files(Path(binary)), [f"linux_{this_machine()}"], Path(wheel_directory))


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    machine = this_machine()
    with tempfile.TemporaryDirectory() as scratch:
        binary = Path(scratch, "bvisor")
        compile_binary(machine, binary)
        return wrap_binary(binary, wheel_directory)


def build_editable(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """Compile the binary into the source tree, and point Python at that tree."""
    machine = this_machine()
    compile_binary(machine, SOURCE / BINARY)
    return write_wheel({"bvisor.pth": os.fsencode(SOURCE) + b"\n"}, [f"linux_{machine}"], Path(wheel_directory))


def source_files() -> list[str]:
    if (ROOT / MANIFEST).exists():
        return (ROOT / MANIFEST).read_text("utf-8").splitlines()
    if not (ROOT / ".git").exists():
        sys.exit("an sdist is built from a git checkout or from another sdist, and this tree is neither")
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, encoding="utf-8")
    return [name for name in tracked.split("\0")[:-1] if os.path.lexists(ROOT / name)]


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """Pack the whole repository, since the binary is built from it."""
    names = source_files()
    generated = {"PKG-INFO": METADATA, MANIFEST: "".join(f"{name}\n" for name in names).encode()}
    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        for name in names:
            archive.add(ROOT / name, f"{NAME}/{name}", filter=without_owner)
        for name, data in generated.items():
            entry = tarfile.TarInfo(f"{NAME}/{name}")
            entry.size, entry.mtime = len(data), int((ROOT / "VERSION").stat().st_mtime)
            archive.addfile(entry, io.BytesIO(data))
    return f"{NAME}.tar.gz"


def build_dist(directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for machine, arch in GO_ARCH.items():
        binary = directory / f"bvisor-linux-{arch}"
        compile_binary(machine, binary)
        for systems in (["manylinux2014", "manylinux_2_17"], ["musllinux_1_1"]):
            print(write_wheel(package_files(binary), [f"{system}_{machine}" for system in systems], directory))


if __name__ == "__main__":
    build_dist(ROOT / "dist")
