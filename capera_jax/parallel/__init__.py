"""The mesh of devices, the hosts of a job, reading ahead on threads, and the allocator."""
