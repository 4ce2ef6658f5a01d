"""One module for each group of routes. Each has a function `router(workspace)`."""

from tilewright.service import history, list_results
from tilewright.service import results as result_documents
from tilewright.service.jobs import documents as job_documents
from tilewright.service.planning import documents as plan_documents
from tilewright.service.rest.openapi import use_docstrings

use_docstrings(result_documents, job_documents, plan_documents, list_results, history)
