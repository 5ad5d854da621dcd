"""Files on a disk or in a bucket: atomic writes, checksums, locks and the cache."""
