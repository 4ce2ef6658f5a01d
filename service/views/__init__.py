"""Results as rows and sentences, worded once for the command line and the pages."""
