-- The catalog format: the 26 tables shared with the hoglake service, at its schema version 27.
--
-- Other writers rely on every column, constraint and index here, names included, so this file never changes.
-- What only the extension needs goes in hoglake_* tables, in later migrations.
--
-- A row with begin_snapshot and end_snapshot exists at snapshot S when begin <= S < end. "Live" means no end yet.

-- ==== Catalogs and their history ====

-- One row a catalog, with the counters that commits advance under the commit lock. Each next_* is still unused.
create table hog_catalog (
  catalog_id bigint generated always as identity primary key,
  name text not null,
  data_path text not null,
  last_snapshot_id bigint default 0 not null,
  schema_version bigint default 0 not null,
  next_table_id bigint default 1 not null,
  next_file_id bigint default 1 not null,
  next_namespace_id bigint default 1 not null,
  snapshot_retention_seconds bigint,
  consumer_floor boolean default true not null,
  earliest_snapshot_id bigint default 0 not null,
  earliest_snapshot_time timestamptz,
  next_view_id bigint default 1 not null,
  created_at timestamptz default now() not null,
  unique (name),
  check (name ~ '^[a-z0-9][a-z0-9_-]{0,62}$'),
  check (snapshot_retention_seconds is null or snapshot_retention_seconds > 0)
);

create table hog_snapshot (
  catalog_id bigint not null,
  snapshot_id bigint not null,
  snapshot_time timestamptz default now() not null,
  schema_version bigint not null,
  author text,
  commit_message text,
  primary key (catalog_id, snapshot_id),
  foreign key (catalog_id) references hog_catalog on delete cascade
);

-- What each snapshot did. The kind says whether object_id is a namespace, a table or a view.
create table hog_snapshot_change (
  catalog_id bigint not null,
  snapshot_id bigint not null,
  kind text not null,
  object_id bigint not null,
  foreign key (catalog_id, snapshot_id) references hog_snapshot on delete cascade,
  check (kind in (
    'namespace_created', 'namespace_dropped', 'table_created', 'table_dropped', 'table_altered',
    'table_inserted_into', 'table_deleted_from', 'table_compacted', 'view_created', 'view_dropped'))
);
create index hog_snapshot_change_by_snapshot on hog_snapshot_change (catalog_id, snapshot_id);
create index hog_snapshot_change_conflict on hog_snapshot_change (catalog_id, object_id, kind, snapshot_id);

-- Proof that a commit landed, for a writer that repeats it or lost the reply. It outlasts the snapshot.
create table hog_commit_receipt (
  catalog_id bigint not null,
  idempotency_key uuid not null,
  request jsonb,
  fingerprint bytea,
  snapshot_id bigint not null,
  schema_version bigint not null,
  created_at timestamptz default now() not null,
  primary key (catalog_id, idempotency_key),
  foreign key (catalog_id) references hog_catalog on delete cascade
);
create index hog_commit_receipt_created on hog_commit_receipt (catalog_id, created_at);

-- How far each reader of the change feed has come. A uuid names the table, so an offset survives a rename.
create table hog_consumer_offset (
  catalog_id bigint not null,
  consumer_id text not null,
  table_uuid uuid not null,
  committed_snapshot bigint not null,
  updated_at timestamptz default now() not null,
  primary key (catalog_id, consumer_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (length(consumer_id) between 1 and 128)
);
create index hog_consumer_offset_retention_floor on hog_consumer_offset (catalog_id, committed_snapshot);

-- ==== Namespaces, tables and views ====

-- A namespace has no versions: its change rows tell when it existed. References to it are deferred, so that deleting
-- a catalog works in whichever order the cascades run.
create table hog_namespace (
  catalog_id bigint not null,
  namespace_id bigint not null,
  name text not null,
  dropped boolean default false not null,
  created_at timestamptz default now() not null,
  primary key (catalog_id, namespace_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (name ~ '^[A-Za-z_][A-Za-z0-9_-]{0,127}$')
);
create unique index hog_namespace_live_name on hog_namespace (catalog_id, name) where not dropped;

-- What a table keeps for life. The row stays after a drop.
create table hog_table (
  catalog_id bigint not null,
  table_id bigint not null,
  table_uuid uuid default gen_random_uuid() not null,
  created_snapshot bigint not null,
  dropped_snapshot bigint,
  next_field_id bigint default 1 not null,
  replaced_table_id bigint,
  retirement_eligible_at timestamptz,
  primary key (catalog_id, table_id),
  unique (catalog_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  constraint hog_table_no_self_replacement check (replaced_table_id <> table_id)
);
create index hog_table_replacement_lineage on hog_table (catalog_id, replaced_table_id)
  where replaced_table_id is not null;

-- What a table may change, apart from its columns and layout.
create table hog_table_version (
  catalog_id bigint not null,
  table_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  namespace_id bigint not null,
  name text not null,
  comment text,
  properties jsonb default '{}' not null,
  primary key (catalog_id, table_id, begin_snapshot),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  foreign key (catalog_id, namespace_id) references hog_namespace deferrable initially deferred,
  check (name ~ '^[A-Za-z_][A-Za-z0-9_-]{0,127}$'),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
create index hog_table_version_live on hog_table_version (catalog_id, table_id) where end_snapshot is null;
create unique index hog_table_version_live_name on hog_table_version (catalog_id, namespace_id, name)
  where end_snapshot is null;
create index hog_table_version_namespace on hog_table_version (catalog_id, namespace_id);

-- One row for each version of each node in a table's tree of fields. Parquet files carry field_id.
create table hog_column (
  catalog_id bigint not null,
  table_id bigint not null,
  field_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  name text not null,
  col_type text not null,
  type_params jsonb,
  nullable boolean default true not null,
  ordinal integer not null,
  parent_field_id bigint,
  comment text,
  primary key (catalog_id, table_id, field_id, begin_snapshot),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (name ~ '^[A-Za-z_][A-Za-z0-9_-]{0,127}$'),
  check (col_type in (
    'boolean', 'int8', 'int16', 'int', 'long', 'uint8', 'uint16', 'uint32', 'uint64', 'float', 'double', 'decimal',
    'date', 'time', 'timestamp_s', 'timestamp_ms', 'timestamp', 'timestamp_ns', 'timestamptz',
    'string', 'json', 'uuid', 'binary', 'variant', 'list', 'struct', 'map')),
  check (ordinal >= 0),
  check (end_snapshot is null or end_snapshot > begin_snapshot),
  constraint hog_column_parent_not_self check (parent_field_id is null or parent_field_id <> field_id),
  constraint hog_column_parent_precedes_child check (parent_field_id is null or parent_field_id < field_id)
);
create index hog_column_live on hog_column (catalog_id, table_id) where end_snapshot is null;
-- Siblings never share a position, top-level ones included. End the old row before inserting its successor.
create unique index hog_column_live_ordinal on hog_column (catalog_id, table_id, parent_field_id, ordinal)
  nulls not distinct where end_snapshot is null;

-- Totals of everything ever appended (deletes do not lower them), and the source of row ids.
create table hog_table_stats (
  catalog_id bigint not null,
  table_id bigint not null,
  record_count bigint default 0 not null,
  file_size_bytes bigint default 0 not null,
  next_row_id bigint default 0 not null,
  primary key (catalog_id, table_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (file_size_bytes >= 0),
  check (next_row_id >= 0)
);

create table hog_view (
  catalog_id bigint not null,
  view_id bigint not null,
  view_uuid uuid default gen_random_uuid() not null,
  namespace_id bigint not null,
  name text not null,
  dialect text default 'trino' not null,
  sql text not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  primary key (catalog_id, view_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  foreign key (catalog_id, namespace_id) references hog_namespace deferrable initially deferred,
  check (name ~ '^[A-Za-z_][A-Za-z0-9_-]{0,127}$'),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
create unique index hog_view_live_name on hog_view (catalog_id, namespace_id, name) where end_snapshot is null;
create index hog_view_namespace on hog_view (catalog_id, namespace_id);

-- ==== Layout: partitioning and sort order ====

create table hog_partition_spec (
  catalog_id bigint not null,
  table_id bigint not null,
  spec_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  primary key (catalog_id, table_id, spec_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
create index hog_partition_spec_live on hog_partition_spec (catalog_id, table_id) where end_snapshot is null;

-- transform_param is the number of buckets.
create table hog_partition_field (
  catalog_id bigint not null,
  table_id bigint not null,
  spec_id bigint not null,
  key_index integer not null,
  source_field_id bigint not null,
  transform text not null,
  transform_param integer,
  primary key (catalog_id, table_id, spec_id, key_index),
  foreign key (catalog_id, table_id, spec_id) references hog_partition_spec on delete cascade,
  check (key_index >= 0),
  check (transform in ('identity', 'bucket', 'year', 'month', 'day', 'hour')),
  check ((transform = 'bucket') = (transform_param is not null))
);

create table hog_sort_spec (
  catalog_id bigint not null,
  table_id bigint not null,
  sort_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  primary key (catalog_id, table_id, sort_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
create index hog_sort_spec_live on hog_sort_spec (catalog_id, table_id) where end_snapshot is null;

create table hog_sort_field (
  catalog_id bigint not null,
  table_id bigint not null,
  sort_id bigint not null,
  key_index integer not null,
  source_field_id bigint not null,
  direction text not null,
  null_order text not null,
  primary key (catalog_id, table_id, sort_id, key_index),
  foreign key (catalog_id, table_id, sort_id) references hog_sort_spec on delete cascade,
  check (key_index >= 0),
  check (direction in ('asc', 'desc')),
  check (null_order in ('nulls_first', 'nulls_last'))
);

-- ==== Files ====

-- A row's id is row_id_start plus its position, unless explicit_row_ids says that the file stores the ids.
create table hog_data_file (
  catalog_id bigint not null,
  data_file_id bigint not null,
  table_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  path text not null,
  file_format text default 'parquet' not null,
  record_count bigint not null,
  file_size_bytes bigint not null,
  footer_size bigint,
  row_id_start bigint not null,
  stats_state text default 'provided' not null,
  spec_id bigint,
  explicit_row_ids boolean default false not null,
  missing_field_ids boolean default false not null,
  split_offsets bigint[],
  primary key (catalog_id, data_file_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (file_format in ('parquet')),
  check (record_count >= 0),
  check (file_size_bytes >= 0),
  check (stats_state in ('provided', 'pending', 'failed')),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
-- For scans and the change feed.
create index hog_data_file_live on hog_data_file (catalog_id, table_id, begin_snapshot) where end_snapshot is null;
create index hog_data_file_changefeed on hog_data_file (catalog_id, table_id, begin_snapshot);
-- For compaction, expiry and cleanup.
create index hog_data_file_maintenance_scan on hog_data_file (catalog_id, table_id, row_id_start, data_file_id);
create index hog_data_file_maintenance_size_scan on hog_data_file (catalog_id, table_id, file_size_bytes, data_file_id);
create index hog_data_file_ended on hog_data_file (catalog_id, end_snapshot) where end_snapshot is not null;
create index hog_data_file_path on hog_data_file (catalog_id, path);
-- For the few files whose footer is unread, unreadable or without field ids.
create index hog_data_file_pending on hog_data_file (catalog_id, data_file_id) include (table_id)
  where stats_state = 'pending' and end_snapshot is null;
create index hog_data_file_failed on hog_data_file (catalog_id, table_id)
  where stats_state = 'failed' and end_snapshot is null;
create index hog_data_file_missing_field_ids on hog_data_file (catalog_id, table_id)
  where missing_field_ids and end_snapshot is null;

-- Counts and bounds of one leaf in one file, deleted rows included. value_count counts NULLs too.
create table hog_file_column_stats (
  catalog_id bigint not null,
  data_file_id bigint not null,
  field_id bigint not null,
  value_count bigint not null,
  null_count bigint not null,
  nan_count bigint,
  size_bytes bigint,
  lower_bound bytea,
  upper_bound bytea,
  primary key (catalog_id, data_file_id, field_id),
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade,
  check (value_count >= 0),
  check (null_count >= 0)
);

create table hog_file_partition_value (
  catalog_id bigint not null,
  data_file_id bigint not null,
  key_index integer not null,
  value text,
  primary key (catalog_id, data_file_id, key_index),
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade
);
create index hog_file_partition_value_lookup on hog_file_partition_value (catalog_id, key_index, value, data_file_id);

-- Deletion vectors. Each holds every position deleted from its data file so far, and ends the one before it.
create table hog_delete_file (
  catalog_id bigint not null,
  delete_file_id bigint not null,
  table_id bigint not null,
  data_file_id bigint not null,
  begin_snapshot bigint not null,
  end_snapshot bigint,
  path text not null,
  file_format text default 'puffin-dv' not null,
  delete_count bigint not null,
  file_size_bytes bigint not null,
  primary key (catalog_id, delete_file_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade,
  check (file_format in ('puffin-dv')),
  check (delete_count > 0),
  check (file_size_bytes >= 0),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
);
create unique index hog_delete_file_one_live_per_data_file on hog_delete_file (catalog_id, data_file_id)
  where end_snapshot is null;
create index hog_delete_file_live on hog_delete_file (catalog_id, table_id) where end_snapshot is null;
create index hog_delete_file_changefeed on hog_delete_file (catalog_id, table_id, begin_snapshot);
create index hog_delete_file_data_lookup on hog_delete_file (catalog_id, data_file_id);
create index hog_delete_file_path on hog_delete_file (catalog_id, path);

-- ==== Maintenance ====

-- Paths waiting for cleanup, and for a while those it has settled. One path may be queued twice.
create table hog_file_removal (
  removal_id bigint generated always as identity primary key,
  catalog_id bigint not null,
  path text not null,
  file_kind text not null,
  reason text not null,
  scheduled_at timestamptz default now() not null,
  attempts integer default 0 not null,
  last_attempt_at timestamptz,
  drained_at timestamptz,
  drained_outcome text,
  claimed_at timestamptz,
  claimed_by text,
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (file_kind in ('data', 'delete')),
  check (reason in ('snapshot_expiry', 'table_drop_gc', 'compaction_staging', 'trino_upload')),
  check (drained_outcome in ('deleted', 'absent', 'registered')),
  check ((drained_at is null) = (drained_outcome is null))
);
create index hog_file_removal_drain on hog_file_removal (catalog_id, removal_id) where drained_at is null;
create index hog_file_removal_undrained_path on hog_file_removal (catalog_id, path) where drained_at is null;

-- A lease on files being compacted. It saves duplicate work; the commit still checks its inputs.
create table hog_compaction_claim (
  catalog_id bigint not null,
  table_id bigint not null,
  group_key text not null,
  input_file_ids bigint[] not null,
  claimant uuid not null,
  claimed_at timestamptz default now() not null,
  expires_at timestamptz not null,
  primary key (catalog_id, table_id, group_key),
  foreign key (catalog_id) references hog_catalog on delete cascade
);
create index hog_compaction_claim_expiry on hog_compaction_claim (catalog_id, expires_at);

-- A log of finished runs.
create table hog_maintenance_run (
  run_id bigint generated always as identity primary key,
  catalog_id bigint not null,
  task text not null,
  run_trigger text not null,
  started_at timestamptz not null,
  finished_at timestamptz not null,
  status text not null,
  error text,
  result jsonb,
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (task in ('hydrator', 'expiry', 'cleanup', 'compaction', 'verify', 'retirement', 'reindex')),
  check (run_trigger in ('loop', 'manual')),
  check (status in ('ok', 'failed')),
  check (finished_at >= started_at),
  check ((status = 'failed') = (error is not null))
);
create index hog_maintenance_run_catalog_history on hog_maintenance_run (catalog_id, run_id desc);
create index hog_maintenance_run_recent on hog_maintenance_run (catalog_id, task, run_id desc);
create index hog_maintenance_run_task_history on hog_maintenance_run (task, run_id desc);

-- A census of the catalog's files, taken in the background one generation after another. No commit depends on it.
create table hog_maintenance_summary (
  catalog_id bigint not null,
  generation bigint default 0 not null,
  published_generation bigint default 0 not null,
  sampled_at timestamptz,
  sample jsonb,
  scan_state jsonb,
  next_batch_at timestamptz default now() not null,
  measures_generation bigint default -1 not null,
  live_files bigint,
  live_bytes bigint,
  live_rows bigint,
  live_generation bigint,
  live_as_of timestamptz,
  published_snapshot bigint,
  primary key (catalog_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check ((sampled_at is null) = (sample is null))
);
create index hog_maintenance_summary_due on hog_maintenance_summary (next_batch_at, catalog_id);

-- The census of one partition.
create table hog_maintenance_summary_tier (
  catalog_id bigint not null,
  generation bigint not null,
  bucket_key text not null,
  table_id bigint not null,
  spec_id bigint,
  partition_values text[],
  quota bigint not null,
  remaining bigint not null,
  pending integer not null,
  selected bigint default 0 not null,
  pending_max_bytes bigint default 0 not null,
  file_count bigint default 0 not null,
  small_count bigint default 0 not null,
  total_bytes bigint default 0 not null,
  small_bytes bigint default 0 not null,
  dv_count bigint default 0 not null,
  record_count bigint default 0 not null,
  newest_begin_snapshot bigint,
  primary key (catalog_id, generation, bucket_key),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (quota >= 0),
  check (remaining > 0),
  check (pending >= 0)
);
create index hog_maintenance_summary_tier_table on hog_maintenance_summary_tier (catalog_id, generation, table_id);

-- ==== Work that clients of the service have announced ====

-- A table whose files are written before it is published.
create table hog_table_creation (
  catalog_id bigint not null,
  operation_id uuid not null,
  namespace_id bigint not null,
  definition jsonb not null,
  table_uuid uuid not null,
  write_path text not null,
  state text default 'prepared' not null,
  expires_at timestamptz default clock_timestamp() + interval '24 hours' not null,
  files jsonb,
  snapshot_id bigint,
  schema_version bigint,
  reason text,
  primary key (catalog_id, operation_id),
  unique (catalog_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (state in ('prepared', 'committed', 'rejected', 'aborted')),
  check ((state = 'committed') = (snapshot_id is not null and schema_version is not null))
);

-- A path that is being written. Cleanup spares it while the row is active.
create table hog_upload (
  catalog_id bigint not null,
  upload_id uuid not null,
  owner uuid not null,
  prefix text not null,
  path text not null,
  file_kind text not null,
  state text default 'active' not null,
  expires_at timestamptz default now() + interval '24 hours' not null,
  last_scheduled_at timestamptz,
  primary key (catalog_id, upload_id),
  unique (catalog_id, path),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (file_kind in ('data', 'delete')),
  check (state in ('active', 'registered', 'abandoned'))
);
create index hog_upload_cleanup on hog_upload (catalog_id, last_scheduled_at, upload_id) where state <> 'registered';
create index hog_upload_owner on hog_upload (catalog_id, owner) where state = 'active';
