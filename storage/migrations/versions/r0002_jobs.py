"""Batch jobs, their rows and batches, and the workers."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("queues", sa.JSON, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
        sa.Column("open_digest", sa.Text),
        sa.Column("total", sa.Integer, nullable=False),
        sa.Column("done", sa.Integer, nullable=False),
        sa.Column("failed", sa.Integer, nullable=False),
        sa.Column("skipped", sa.Integer, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("open_digest", name="uq_jobs_open_digest"),
    )
    op.create_index("ix_jobs_state", "jobs", ["state"])
    op.create_index("ix_jobs_created_at", "jobs", ["created_at"])
    op.create_table(
        "job_rows",
        sa.Column("job_id", sa.Text),
        sa.Column("position", sa.Integer),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("queue", sa.Text),
        sa.Column("task", sa.Text),
        sa.Column("line", sa.Integer),
        sa.Column("batch_id", sa.Text),
        sa.Column("started_at", sa.Double),
        sa.Column("spent_s", sa.Double, nullable=False, server_default="0"),
        sa.Column("document", sa.Text),
        sa.PrimaryKeyConstraint("job_id", "position", name="pk_job_rows"),
    )
    op.create_index("ix_job_rows_job_id", "job_rows", ["job_id", "status", "queue", "position"])
    op.create_table(
        "job_batches",
        sa.Column("id", sa.Text),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("queue", sa.Text, nullable=False),
        sa.Column("priority", sa.Integer, nullable=False),
        sa.Column("worker_id", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_job_batches"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text),
        sa.Column("queues", sa.JSON, nullable=False),
        sa.Column("announcement", sa.JSON, nullable=False),
        sa.Column("faults", sa.JSON, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
