"""The mesh of devices, the hosts of a job, and reading ahead on threads."""
