"""A dataset's or a benchmark's published truth, in the form of a file of neighbours."""

from pathlib import Path

from asktwice.datasets import is_spec, open_profile
from asktwice.files.benchmarks import find_benchmark
from asktwice.files.chunk import Chunk
from asktwice.files.neighbours import NeighbourFile, read_neighbours
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress


def open_neighbours(source: str, facet: str | None, progress: Progress | None) -> NeighbourFile:
    if not is_spec(source):
        if facet:
            raise InputError(f"`facet=` picks a dataset's truth, but {source} is a file. Drop it.")
        return read_neighbours(str(benchmark.truth) if (benchmark := find_benchmark(source)) else source)
    profile = open_profile(source, progress=progress)
    truth = profile.truth(facet)
    count = len(truth.ids)
    columns = {
        "neighbors": truth.ids,
        "distances": truth.distances,
        "metric": profile.metric and [profile.metric] * count,
    }
    chunk = Chunk(Path(str(profile)), 0, count, {name: cells for name, cells in columns.items() if cells is not None})
    return NeighbourFile(source, [chunk], "neighbors", None)
