#!/usr/bin/env python3
"""Makes the committed PTX from kernels/*.cu, and the committed SPIR-V from shaders/*.comp.

A source names what is made from it, one line each:

    // generate: NAME compute_75 12.2 [MACRO=VALUE...]     kernels/ptx/NAME.ptx, by that NVRTC
    // generate: NAME [MACRO=VALUE...]                     shaders/spirv/NAME.spv

A driver rejects PTX from a newer toolkit, so each module names the oldest NVRTC that can compile it.
`tests/setup` installs the compilers. With --check nothing is written, and a stale file is exit 1.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("ECHOLOCK_TOOLS", ROOT / "target" / "tools"))
OUTPUT_FOLDERS = (ROOT / "kernels" / "ptx", ROOT / "shaders" / "spirv")


def nvrtc(source: Path, arch: str, version: str, macros: list[str]) -> bytes:
    """Compiles in this process, which can hold only one NVRTC: each loads its built-ins by a common name."""
    folder = TOOLS / f"cuda-{version}"
    ctypes.CDLL(str(next(folder.rglob("libnvrtc-builtins.so.*"))))
    library = ctypes.CDLL(str(next(folder.rglob("libnvrtc.so.*"))))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    library.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None)
    flags = [f"--gpu-architecture={arch}", "--std=c++17", f"-I{source.parent}", *(f"-D{macro}" for macro in macros)]
    failed = library.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*map(str.encode, flags)))
    library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    library.nvrtcGetProgramLog(program, log)
    if failed or log.value.strip():
        sys.exit(f"{source.name}: warnings count as errors\n{log.value.decode()}")
    library.nvrtcGetPTXSize(program, ctypes.byref(size))
    ptx = ctypes.create_string_buffer(size.value)
    library.nvrtcGetPTX(program, ptx)
    return ptx.value


def build(source: Path, words: list[str]) -> bytes:
    if source.suffix == ".cu":
        return subprocess.check_output([sys.executable, __file__, "--nvrtc", str(source), *words])
    with tempfile.NamedTemporaryFile() as spirv:
        glslang = [str(TOOLS / "vulkan" / "bin" / "glslang"), "--quiet", "--target-env", "vulkan1.3", "-g0"]
        subprocess.check_call([*glslang, *(f"-D{macro}" for macro in words), "-o", spirv.name, str(source)])
        return Path(spirv.name).read_bytes()


def outputs() -> Iterator[tuple[Path, Path, list[str]]]:
    for folder, sources, suffix in zip(OUTPUT_FOLDERS, ("*.cu", "*.comp"), (".ptx", ".spv"), strict=True):
        for source in sorted(folder.parent.glob(sources)):
            for line in re.findall(r"^// generate: (.+)$", source.read_text(), re.MULTILINE):
                name, *words = line.split()
                yield folder / (name + suffix), source, words


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="", help="only the outputs whose name starts with this")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    parser.add_argument("--nvrtc", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.nvrtc:
        source, arch, version, *macros = args.nvrtc
        sys.stdout.buffer.write(nvrtc(Path(source), arch, version, macros))
        return 0

    known = list(outputs())
    wanted = [job for job in known if job[0].name.startswith(args.only)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        built = {job[0]: pool.submit(build, job[1], job[2]) for job in wanted}
    stale = {
        path: new.result() for path, new in built.items() if not path.exists() or path.read_bytes() != new.result()
    }
    orphans = {path for folder in OUTPUT_FOLDERS for path in folder.glob("*")} - {job[0] for job in known}
    if args.check:
        for path in sorted([*stale, *orphans]):
            print(f"{path.relative_to(ROOT)} is stale: run kernels/generate.py", file=sys.stderr)
        return int(bool(stale or orphans))
    for path, content in stale.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    for path in orphans:
        path.unlink()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
