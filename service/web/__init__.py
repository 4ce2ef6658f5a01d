"""What the REST API and the pages share: access control, error responses and reading requests."""
