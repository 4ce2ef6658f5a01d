"""What people call: the command line and the REST API, on one set of use cases."""
