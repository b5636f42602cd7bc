def list_shard_paths(dataset_directory):
    return sorted(dataset_directory.glob("shards/*/*/*.zip"))


def read_shard_files(dataset_directory):
    """Return the content of every file under shards/, temporary ones included, by relative path."""
    return {
        path.relative_to(dataset_directory): path.read_bytes()
        for path in (dataset_directory / "shards").rglob("*")
        if path.is_file()
    }
