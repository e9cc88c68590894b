"""Subqueries on jobs, with which a service reads them and its own tables in one snapshot."""

from remit_runtime.db.bulk import ANY_TEXT
from remit_runtime.db.columns import get_table_names
from remit_runtime.db.tables import JobRow

_JOBS = get_table_names(JobRow)

# The `id` and `step` of jobs. Its parameter is a `dump_json` list of their ids.
JOB_STEPS_SQL = f"""SELECT {_JOBS.id} AS id, ({_JOBS.payload}::json->>'step')::integer AS step
                    FROM {_JOBS} WHERE {_JOBS.id} = {ANY_TEXT}"""


def build_job_tag_sql(job_id_column: str) -> str:
    """Return an expression that is the job's tag if that equals its parameter, or else NULL."""
    return f"""(SELECT {_JOBS}.{_JOBS.tag} FROM {_JOBS}
                WHERE {_JOBS}.{_JOBS.id} = {job_id_column} AND {_JOBS}.{_JOBS.tag} = %s)"""
