"""Save and load results. The suffix picks the format."""

import contextlib
import os
from pathlib import Path
from typing import Any

from jaxpend._arguments import check_fits_in_memory, is_traced
from jaxpend._errors import InputError
from jaxpend._precision import in_float64
from jaxpend.io import exports, films, pictures
from jaxpend.io.atomic import check_folder, locked, writing
from jaxpend.io.models import files as models
from jaxpend.mechanics.system import System
from jaxpend.results.result import Motion, Result
from jaxpend.simulation.checks import check_system

STORED = (".nc", ".zarr")
PICTURES = (".png", ".pdf", ".svg")
FILMS = films.SUFFIXES
SUFFIXES = (*STORED, ".csv", *PICTURES, *FILMS, ".toml")


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Raise unless a result can be saved at `path`. Worth calling before a long job."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: the suffix picks the format. Use one of {', '.join(SUFFIXES)}.")
    if suffix == ".mp4":
        films.video_encoder()
    check_folder(path)
    if os.path.isdir(path / "tiles") and suffix == ".zarr":
        raise InputError(
            f"{path} is a store of tiles, and is never overwritten. Choose another name."
        )
    if os.path.isdir(path) and not (suffix == ".zarr" and _is_replaceable(path)):
        raise InputError(f"{path} is a folder that holds no jaxpend result. Choose another name.")
    if suffix == ".zarr" and os.path.isfile(path):
        raise InputError(f"{path} is a file, but a .zarr store is a folder. Choose another name.")
    return path


def _is_replaceable(folder: Path) -> bool:
    """Tell whether a folder is empty, or is a store of ours with nothing else put in it."""
    entries = [entry for entry in folder.iterdir() if entry.name not in ("zarr.json", ".DS_Store")]
    metadata = folder / "zarr.json"
    if not metadata.is_file():
        return not entries
    arrays_only = all((entry / "zarr.json").is_file() for entry in entries)
    return arrays_only and b'"jaxpend_format"' in metadata.read_bytes()


@in_float64
def save(result: Result, path: str | os.PathLike[str], **for_pictures: Any) -> None:
    path = check_destination(path)
    if is_traced(result):
        raise InputError("A result cannot be saved under jit, vmap or grad. Return it first.")
    suffix = path.suffix.lower()
    with locked(path) if suffix == ".zarr" else contextlib.nullcontext(), writing(path) as new:
        if suffix == ".nc":
            dataset = result.to_xarray()
            check_fits_in_memory("Writing it as .nc", dataset.nbytes, "Save it as .zarr.")
            # HDF5 crashes the process if one of its own writes fails, so it writes to memory.
            new.write_bytes(dataset.to_netcdf(engine="h5netcdf"))
        elif suffix == ".zarr":
            check_destination(path)  # a map may have made its store before the lock was taken
            result.to_xarray().to_zarr(new, zarr_format=3, consolidated=False)
        elif suffix == ".csv":
            exports.write_csv(result, new)
        elif suffix == ".toml":
            models.write(result.system, getattr(result, "stderr", {}), new)
        elif suffix in FILMS:
            films.write(result, new)
        else:
            pictures.write(result, new, **for_pictures)


def animate(motion: Motion) -> films.Animation:
    return films.Animation(motion)


@in_float64
def load(path: str | os.PathLike[str], system: System | None = None) -> Any:
    """Read a result that was saved as .nc or .zarr. No code in the file is run.

    A built-in system or a model file's is restored. One written in Python is not stored, and the
    numbers load without it.

    Args:
        path: The file, or the folder of a .zarr.
        system: The system that was written in Python. It takes the stored parameters.
    """
    path = Path(path).expanduser()
    if system is not None:
        check_system(system)
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the name and the folder.")
    if path.suffix.lower() == ".toml":
        raise InputError(f"{path} is a model, not a result. Read it with jp.load_model.")
    if path.suffix.lower() in (".csv", *PICTURES, *FILMS):
        raise InputError(
            f"{path} is an export and cannot be loaded. Save as .nc or .zarr for that."
        )
    try:
        return _read(path, system)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # HDF5, Zarr and JSON each have their own kinds
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"{path} is damaged, or is not a result that jaxpend stored ({cause}). "
            "Restore it from a copy, or compute it again."
        ) from error


def _read(path: Path, system: System | None) -> Result:
    import xarray

    from jaxpend.io import tile_store
    from jaxpend.io.datasets import check_header, from_dataset

    options: dict[str, Any] = {"engine": "h5netcdf", "phony_dims": "sort"}
    if path.is_dir():
        options = {"engine": "zarr", "consolidated": False}
    with xarray.open_dataset(
        path, decode_cf=False, create_default_indexes=False, **options
    ) as dataset:
        check_header(dataset)
        if path.is_dir() and tile_store.tiling(path):
            return tile_store.load(path, system)
        check_fits_in_memory("Loading it", dataset.nbytes, "Read parts of it with xarray.")
        return from_dataset(dataset.load(), system)
