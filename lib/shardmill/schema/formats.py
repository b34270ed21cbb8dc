"""The registry of input formats. It imports none of them, so `--help` and `Source` can use it."""

# Each name has its subclass of `sources.formats.Format`, and then the extensions that stand for it.
FORMATS: dict[str, tuple[str, ...]] = {
    "jsonl": ("shardmill.sources.formats.jsonl:JsonLines", ".jsonl", ".ndjson", ".json"),
    "json": ("shardmill.sources.formats.json_documents:JsonDocuments",),
    "csv": ("shardmill.sources.formats.delimited:Csv", ".csv"),
    "tsv": ("shardmill.sources.formats.delimited:Tsv", ".tsv"),
    "parquet": ("shardmill.sources.formats.parquet:Parquet", ".parquet", ".pq"),
    "avro": ("shardmill.sources.formats.avro:Avro", ".avro"),
    "orc": ("shardmill.sources.formats.orc:Orc", ".orc"),
    "w3c": ("shardmill.sources.formats.w3c:W3c",),
    "libsvm": ("shardmill.sources.formats.libsvm:LibSvm", ".libsvm", ".svm"),
    "regex": ("shardmill.sources.formats.regex:Regex",),
    "tfrecord": ("shardmill.sources.formats.tfrecord:TfRecord", ".tfrecord", ".tfrecords"),
}
