"""The store, on a disk or in S3."""
