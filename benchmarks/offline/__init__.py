"""The whole product on a GPU image that has no network. docs/offline.md explains the run."""
