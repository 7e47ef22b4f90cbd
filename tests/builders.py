"""Build a small, weak l2 index in each real engine. Each builder returns its TARGET."""

import subprocess
import sys
import warnings
from contextlib import closing, contextmanager
from pathlib import Path

from asktwice.stores.chroma import client as chroma_client
from asktwice.stores.milvus import client as milvus_client
from tls_kit import await_port, free_port


def edge(folder, vectors, payloads, optimise=True, threshold=10, ids=None, indexed=True, m=6, payload_m=32, **own):
    import qdrant_edge as qe

    spaces = {"text": qe.EdgeVectorParams(vectors.shape[1], qe.Distance.Euclid, **own)}
    graph = qe.HnswIndexConfig(m, 32, threshold, max_indexing_threads=1, payload_m=payload_m)
    optimisers = qe.EdgeOptimizersConfig(indexing_threshold=10, default_segment_number=1)
    config = qe.EdgeConfig(spaces, hnsw_config=graph, optimizers=optimisers)
    with closing(qe.EdgeShard.create(str(folder), config)) as shard:
        for field, kind in {"shelf": "Integer", "name": "Keyword"}.items() if indexed else ():
            shard.update(qe.UpdateOperation.create_field_index(field, getattr(qe.PayloadSchemaType, kind)))
        rows = zip(ids or range(len(vectors)), vectors.tolist(), payloads, strict=True)
        shard.update(qe.UpdateOperation.upsert_points([qe.Point(n, {"text": v}, p) for n, v, p in rows]))
        if optimise:
            shard.optimize()
    return f"qdrant-edge:{folder}"


def chroma(target, vectors, payloads, m=6):
    with chroma_client.connect(chroma_client.parse_target(target), create=True) as client:
        config = {"hnsw": {"space": "l2", "max_neighbors": m, "ef_construction": 40, "ef_search": 4, "num_threads": 1}}
        collection = client.create_collection("items", embedding_function=None, configuration=config)
        collection.add([str(row) for row in range(len(vectors))], vectors, payloads)
    return target


@contextmanager
def _server(program, *arguments):
    port = free_port()
    command = [Path(sys.executable).with_name(program), *arguments, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            await_port(port, server)
            yield port, server
        finally:
            server.kill()


@contextmanager
def chroma_server(folder):
    with _server("chroma", "run", "--path", folder) as (port, server):
        yield f"chroma://127.0.0.1:{port}", server


def lance(folder, vectors, payloads, **index):
    import lancedb
    import pyarrow as pa

    rows = pa.Table.from_pylist(payloads)
    rows = rows.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1]))
    table = lancedb.connect(folder).create_table("items", rows)
    with warnings.catch_warnings(category=DeprecationWarning, action="ignore"):
        table.create_index(**{"metric": "l2", "num_partitions": 16, "index_type": "IVF_FLAT", **index})
    return f"lancedb:{folder}"


def milvus(folder, vectors, payloads, index_type="IVF_FLAT", nullable=False):
    return milvus_at(f"milvus-lite:{folder}/items.db", vectors, payloads, index_type, nullable)


def milvus_at(target, vectors, payloads, index_type="IVF_FLAT", nullable=False, name="items"):
    from pymilvus import DataType

    with milvus_client.connect(milvus_client.parse_target(target), create=True) as client:
        schema = client.create_schema(enable_dynamic_field=True)
        schema.add_field("id", DataType.INT64, is_primary=True)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=vectors.shape[1], nullable=nullable)
        index = client.prepare_index_params()
        index.add_index("vector", index_type=index_type, metric_type="L2")
        client.create_collection(name, schema=schema, index_params=index)
        client.insert(name, [{"id": n, "vector": vectors[n], **payload} for n, payload in enumerate(payloads)])
        client.flush(name)
        if target.startswith("milvus://"):  # loading again attaches the index at once
            client.release_collection(name)
            milvus_client.load(client, name)
    return target


@contextmanager
def milvus_server(folder):
    with _server("milvus-lite", "server", "--data-dir", folder) as (port, _):
        yield f"milvus://127.0.0.1:{port}"


def faiss_file(folder, vectors, recipe="IVF16,Flat", ids=None):
    import faiss

    index = faiss.index_factory(vectors.shape[1], recipe)
    index.train(vectors)
    index.add(vectors) if ids is None else index.add_with_ids(vectors, ids)
    faiss.write_index(index, str(folder / "items.faiss"))
    return f"faiss:{folder}/items.faiss"


def hnswlib_file(folder, vectors, deleted=(), space="l2"):
    import hnswlib

    index = hnswlib.Index(space, vectors.shape[1])
    index.init_index(len(vectors), M=6, ef_construction=40)
    index.add_items(vectors, num_threads=1)
    for label in deleted:
        index.mark_deleted(label)
    index.save_index(str(folder / "items.bin"))
    return f"hnswlib:{folder}/items.bin"
