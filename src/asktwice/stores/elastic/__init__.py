"""Elasticsearch and OpenSearch, which share their API but for the vectors."""

from dataclasses import replace

from asktwice.stores.engines import Engine

ELASTICSEARCH = Engine(
    "elasticsearch",
    store=f"{__name__}.store:ElasticStore",
    scratch=f"{__name__}.client:ElasticScratch",
    probe=f"{__name__}.probing:ElasticProbe",
    bench=f"{__name__}.bench:ElasticBench",
    advise=f"{__name__}.advice:ElasticWorkshop",
    login="ELASTICSEARCH_USERNAME and ELASTICSEARCH_PASSWORD, or ELASTICSEARCH_API_KEY",
)
OPENSEARCH = replace(
    ELASTICSEARCH,
    name="opensearch",
    key_variable="OPENSEARCH_PASSWORD",
    login="OPENSEARCH_USERNAME and OPENSEARCH_PASSWORD",
)
