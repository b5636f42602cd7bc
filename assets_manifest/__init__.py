"""Asset metadata: the manifest, hashes, groups, splits, licenses and downloads."""
