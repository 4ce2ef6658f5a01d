"""Use cases for batch jobs. They only read and write the store, where `service.worker` finds the work."""
