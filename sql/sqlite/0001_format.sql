-- The catalog format in SQLite. The Postgres file of the same name says what each table is for.
--
-- A time is an integer of microseconds since 1970 UTC, a boolean is 0 or 1, a uuid is lowercase hyphenated text, and
-- an array is JSON text. Tables are clustered by their keys, which spares a commit one page for each.

-- ==== Catalogs and their history ====

create table hog_catalog (
  catalog_id integer primary key autoincrement,
  name text not null,
  data_path text not null,
  last_snapshot_id integer default 0 not null,
  schema_version integer default 0 not null,
  next_table_id integer default 1 not null,
  next_file_id integer default 1 not null,
  next_namespace_id integer default 1 not null,
  snapshot_retention_seconds integer,
  consumer_floor integer default true not null check (consumer_floor in (0, 1)),
  earliest_snapshot_id integer default 0 not null,
  earliest_snapshot_time integer,
  next_view_id integer default 1 not null,
  created_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  unique (name),
  check (name glob '[a-z0-9]*' and name not glob '*[^a-z0-9_-]*' and length(name) <= 63),
  check (snapshot_retention_seconds is null or snapshot_retention_seconds > 0)
) strict;

create table hog_snapshot (
  catalog_id integer not null,
  snapshot_id integer not null,
  snapshot_time integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  schema_version integer not null,
  author text,
  commit_message text,
  primary key (catalog_id, snapshot_id),
  foreign key (catalog_id) references hog_catalog on delete cascade
) strict, without rowid;

create table hog_snapshot_change (
  catalog_id integer not null,
  snapshot_id integer not null,
  kind text not null,
  object_id integer not null,
  foreign key (catalog_id, snapshot_id) references hog_snapshot on delete cascade,
  check (kind in (
    'namespace_created', 'namespace_dropped', 'table_created', 'table_dropped', 'table_altered',
    'table_inserted_into', 'table_deleted_from', 'table_compacted', 'view_created', 'view_dropped'))
) strict;
create index hog_snapshot_change_by_snapshot on hog_snapshot_change (catalog_id, snapshot_id);
create index hog_snapshot_change_conflict on hog_snapshot_change (catalog_id, object_id, kind, snapshot_id);

create table hog_commit_receipt (
  catalog_id integer not null,
  idempotency_key text not null check (length(idempotency_key) = 36),
  request text check (request is null or json_valid(request)),
  fingerprint blob,
  snapshot_id integer not null,
  schema_version integer not null,
  created_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  primary key (catalog_id, idempotency_key),
  foreign key (catalog_id) references hog_catalog on delete cascade
) strict, without rowid;
create index hog_commit_receipt_created on hog_commit_receipt (catalog_id, created_at);

create table hog_consumer_offset (
  catalog_id integer not null,
  consumer_id text not null,
  table_uuid text not null check (length(table_uuid) = 36),
  committed_snapshot integer not null,
  updated_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  primary key (catalog_id, consumer_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (length(consumer_id) between 1 and 128)
) strict, without rowid;
create index hog_consumer_offset_retention_floor on hog_consumer_offset (catalog_id, committed_snapshot);

-- ==== Namespaces, tables and views ====

create table hog_namespace (
  catalog_id integer not null,
  namespace_id integer not null,
  name text not null,
  dropped integer default false not null check (dropped in (0, 1)),
  created_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  primary key (catalog_id, namespace_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (name glob '[A-Za-z_]*' and name not glob '*[^A-Za-z0-9_-]*' and length(name) <= 128)
) strict, without rowid;
create unique index hog_namespace_live_name on hog_namespace (catalog_id, name) where not dropped;

create table hog_table (
  catalog_id integer not null,
  table_id integer not null,
  table_uuid text default (lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), hex(randomblob(2)),
    hex(randomblob(2)), 8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6))))) not null,
  created_snapshot integer not null,
  dropped_snapshot integer,
  next_field_id integer default 1 not null,
  replaced_table_id integer,
  retirement_eligible_at integer,
  primary key (catalog_id, table_id),
  unique (catalog_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  constraint hog_table_no_self_replacement check (replaced_table_id <> table_id)
) strict, without rowid;
create index hog_table_replacement_lineage on hog_table (catalog_id, replaced_table_id)
  where replaced_table_id is not null;

create table hog_table_version (
  catalog_id integer not null,
  table_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  namespace_id integer not null,
  name text not null,
  comment text,
  properties text default '{}' not null check (json_valid(properties)),
  primary key (catalog_id, table_id, begin_snapshot),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  foreign key (catalog_id, namespace_id) references hog_namespace deferrable initially deferred,
  check (name glob '[A-Za-z_]*' and name not glob '*[^A-Za-z0-9_-]*' and length(name) <= 128),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create index hog_table_version_live on hog_table_version (catalog_id, table_id) where end_snapshot is null;
create unique index hog_table_version_live_name on hog_table_version (catalog_id, namespace_id, name)
  where end_snapshot is null;
create index hog_table_version_namespace on hog_table_version (catalog_id, namespace_id);

create table hog_column (
  catalog_id integer not null,
  table_id integer not null,
  field_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  name text not null,
  col_type text not null,
  type_params text check (type_params is null or json_valid(type_params)),
  nullable integer default true not null check (nullable in (0, 1)),
  ordinal integer not null,
  parent_field_id integer,
  comment text,
  primary key (catalog_id, table_id, field_id, begin_snapshot),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (name glob '[A-Za-z_]*' and name not glob '*[^A-Za-z0-9_-]*' and length(name) <= 128),
  check (col_type in (
    'boolean', 'int8', 'int16', 'int', 'long', 'uint8', 'uint16', 'uint32', 'uint64', 'float', 'double', 'decimal',
    'date', 'time', 'timestamp_s', 'timestamp_ms', 'timestamp', 'timestamp_ns', 'timestamptz',
    'string', 'json', 'uuid', 'binary', 'variant', 'list', 'struct', 'map')),
  check (ordinal >= 0),
  check (end_snapshot is null or end_snapshot > begin_snapshot),
  constraint hog_column_parent_not_self check (parent_field_id is null or parent_field_id <> field_id),
  constraint hog_column_parent_precedes_child check (parent_field_id is null or parent_field_id < field_id)
) strict, without rowid;
create index hog_column_live on hog_column (catalog_id, table_id) where end_snapshot is null;
-- NULLs never collide in a unique index here, so top-level columns count as children of -1.
create unique index hog_column_live_ordinal on hog_column (catalog_id, table_id, ifnull(parent_field_id, -1), ordinal)
  where end_snapshot is null;

create table hog_table_stats (
  catalog_id integer not null,
  table_id integer not null,
  record_count integer default 0 not null,
  file_size_bytes integer default 0 not null,
  next_row_id integer default 0 not null,
  primary key (catalog_id, table_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (file_size_bytes >= 0),
  check (next_row_id >= 0)
) strict, without rowid;

create table hog_view (
  catalog_id integer not null,
  view_id integer not null,
  view_uuid text default (lower(printf('%s-%s-4%.3s-%x%.3s-%s', hex(randomblob(4)), hex(randomblob(2)),
    hex(randomblob(2)), 8 + (random() & 3), hex(randomblob(2)), hex(randomblob(6))))) not null,
  namespace_id integer not null,
  name text not null,
  dialect text default 'trino' not null,
  sql text not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  primary key (catalog_id, view_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  foreign key (catalog_id, namespace_id) references hog_namespace deferrable initially deferred,
  check (name glob '[A-Za-z_]*' and name not glob '*[^A-Za-z0-9_-]*' and length(name) <= 128),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create unique index hog_view_live_name on hog_view (catalog_id, namespace_id, name) where end_snapshot is null;
create index hog_view_namespace on hog_view (catalog_id, namespace_id);

-- ==== Layout: partitioning and sort order ====

create table hog_partition_spec (
  catalog_id integer not null,
  table_id integer not null,
  spec_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  primary key (catalog_id, table_id, spec_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create index hog_partition_spec_live on hog_partition_spec (catalog_id, table_id) where end_snapshot is null;

create table hog_partition_field (
  catalog_id integer not null,
  table_id integer not null,
  spec_id integer not null,
  key_index integer not null,
  source_field_id integer not null,
  transform text not null,
  transform_param integer,
  primary key (catalog_id, table_id, spec_id, key_index),
  foreign key (catalog_id, table_id, spec_id) references hog_partition_spec on delete cascade,
  check (key_index >= 0),
  check (transform in ('identity', 'bucket', 'year', 'month', 'day', 'hour')),
  check ((transform = 'bucket') = (transform_param is not null))
) strict, without rowid;

create table hog_sort_spec (
  catalog_id integer not null,
  table_id integer not null,
  sort_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  primary key (catalog_id, table_id, sort_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create index hog_sort_spec_live on hog_sort_spec (catalog_id, table_id) where end_snapshot is null;

create table hog_sort_field (
  catalog_id integer not null,
  table_id integer not null,
  sort_id integer not null,
  key_index integer not null,
  source_field_id integer not null,
  direction text not null,
  null_order text not null,
  primary key (catalog_id, table_id, sort_id, key_index),
  foreign key (catalog_id, table_id, sort_id) references hog_sort_spec on delete cascade,
  check (key_index >= 0),
  check (direction in ('asc', 'desc')),
  check (null_order in ('nulls_first', 'nulls_last'))
) strict, without rowid;

-- ==== Files ====

create table hog_data_file (
  catalog_id integer not null,
  data_file_id integer not null,
  table_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  path text not null,
  file_format text default 'parquet' not null,
  record_count integer not null,
  file_size_bytes integer not null,
  footer_size integer,
  row_id_start integer not null,
  stats_state text default 'provided' not null,
  spec_id integer,
  explicit_row_ids integer default false not null check (explicit_row_ids in (0, 1)),
  missing_field_ids integer default false not null check (missing_field_ids in (0, 1)),
  split_offsets text check (json_type(split_offsets) = 'array'),
  primary key (catalog_id, data_file_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  check (file_format in ('parquet')),
  check (record_count >= 0),
  check (file_size_bytes >= 0),
  check (stats_state in ('provided', 'pending', 'failed')),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create index hog_data_file_live on hog_data_file (catalog_id, table_id, begin_snapshot) where end_snapshot is null;
create index hog_data_file_changefeed on hog_data_file (catalog_id, table_id, begin_snapshot);
create index hog_data_file_maintenance_scan on hog_data_file (catalog_id, table_id, row_id_start, data_file_id);
create index hog_data_file_maintenance_size_scan on hog_data_file (catalog_id, table_id, file_size_bytes, data_file_id);
create index hog_data_file_ended on hog_data_file (catalog_id, end_snapshot) where end_snapshot is not null;
create index hog_data_file_path on hog_data_file (catalog_id, path);
create index hog_data_file_pending on hog_data_file (catalog_id, data_file_id, table_id)
  where stats_state = 'pending' and end_snapshot is null;
create index hog_data_file_failed on hog_data_file (catalog_id, table_id)
  where stats_state = 'failed' and end_snapshot is null;
create index hog_data_file_missing_field_ids on hog_data_file (catalog_id, table_id)
  where missing_field_ids and end_snapshot is null;

create table hog_file_column_stats (
  catalog_id integer not null,
  data_file_id integer not null,
  field_id integer not null,
  value_count integer not null,
  null_count integer not null,
  nan_count integer,
  size_bytes integer,
  lower_bound blob,
  upper_bound blob,
  primary key (catalog_id, data_file_id, field_id),
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade,
  check (value_count >= 0),
  check (null_count >= 0)
) strict, without rowid;

create table hog_file_partition_value (
  catalog_id integer not null,
  data_file_id integer not null,
  key_index integer not null,
  value text,
  primary key (catalog_id, data_file_id, key_index),
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade
) strict, without rowid;
create index hog_file_partition_value_lookup on hog_file_partition_value (catalog_id, key_index, value, data_file_id);

create table hog_delete_file (
  catalog_id integer not null,
  delete_file_id integer not null,
  table_id integer not null,
  data_file_id integer not null,
  begin_snapshot integer not null,
  end_snapshot integer,
  path text not null,
  file_format text default 'puffin-dv' not null,
  delete_count integer not null,
  file_size_bytes integer not null,
  primary key (catalog_id, delete_file_id),
  foreign key (catalog_id, table_id) references hog_table on delete cascade,
  foreign key (catalog_id, data_file_id) references hog_data_file on delete cascade,
  check (file_format in ('puffin-dv')),
  check (delete_count > 0),
  check (file_size_bytes >= 0),
  check (end_snapshot is null or end_snapshot > begin_snapshot)
) strict, without rowid;
create unique index hog_delete_file_one_live_per_data_file on hog_delete_file (catalog_id, data_file_id)
  where end_snapshot is null;
create index hog_delete_file_live on hog_delete_file (catalog_id, table_id) where end_snapshot is null;
create index hog_delete_file_changefeed on hog_delete_file (catalog_id, table_id, begin_snapshot);
create index hog_delete_file_data_lookup on hog_delete_file (catalog_id, data_file_id);
create index hog_delete_file_path on hog_delete_file (catalog_id, path);

-- ==== Maintenance ====

create table hog_file_removal (
  removal_id integer primary key autoincrement,
  catalog_id integer not null,
  path text not null,
  file_kind text not null,
  reason text not null,
  scheduled_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  attempts integer default 0 not null,
  last_attempt_at integer,
  drained_at integer,
  drained_outcome text,
  claimed_at integer,
  claimed_by text,
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (file_kind in ('data', 'delete')),
  check (reason in ('snapshot_expiry', 'table_drop_gc', 'compaction_staging', 'trino_upload')),
  check (drained_outcome in ('deleted', 'absent', 'registered')),
  check ((drained_at is null) = (drained_outcome is null))
) strict;
create index hog_file_removal_drain on hog_file_removal (catalog_id, removal_id) where drained_at is null;
create index hog_file_removal_undrained_path on hog_file_removal (catalog_id, path) where drained_at is null;

create table hog_compaction_claim (
  catalog_id integer not null,
  table_id integer not null,
  group_key text not null,
  input_file_ids text not null check (json_type(input_file_ids) = 'array'),
  claimant text not null check (length(claimant) = 36),
  claimed_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  expires_at integer not null,
  primary key (catalog_id, table_id, group_key),
  foreign key (catalog_id) references hog_catalog on delete cascade
) strict, without rowid;
create index hog_compaction_claim_expiry on hog_compaction_claim (catalog_id, expires_at);

create table hog_maintenance_run (
  run_id integer primary key autoincrement,
  catalog_id integer not null,
  task text not null,
  run_trigger text not null,
  started_at integer not null,
  finished_at integer not null,
  status text not null,
  error text,
  result text check (result is null or json_valid(result)),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (task in ('hydrator', 'expiry', 'cleanup', 'compaction', 'verify', 'retirement', 'reindex')),
  check (run_trigger in ('loop', 'manual')),
  check (status in ('ok', 'failed')),
  check (finished_at >= started_at),
  check ((status = 'failed') = (error is not null))
) strict;
create index hog_maintenance_run_catalog_history on hog_maintenance_run (catalog_id, run_id desc);
create index hog_maintenance_run_recent on hog_maintenance_run (catalog_id, task, run_id desc);
create index hog_maintenance_run_task_history on hog_maintenance_run (task, run_id desc);

create table hog_maintenance_summary (
  catalog_id integer not null,
  generation integer default 0 not null,
  published_generation integer default 0 not null,
  sampled_at integer,
  sample text check (sample is null or json_valid(sample)),
  scan_state text check (scan_state is null or json_valid(scan_state)),
  next_batch_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer)) not null,
  measures_generation integer default -1 not null,
  live_files integer,
  live_bytes integer,
  live_rows integer,
  live_generation integer,
  live_as_of integer,
  published_snapshot integer,
  primary key (catalog_id),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check ((sampled_at is null) = (sample is null))
) strict, without rowid;
create index hog_maintenance_summary_due on hog_maintenance_summary (next_batch_at, catalog_id);

create table hog_maintenance_summary_tier (
  catalog_id integer not null,
  generation integer not null,
  bucket_key text not null,
  table_id integer not null,
  spec_id integer,
  partition_values text check (json_type(partition_values) = 'array'),
  quota integer not null,
  remaining integer not null,
  pending integer not null,
  selected integer default 0 not null,
  pending_max_bytes integer default 0 not null,
  file_count integer default 0 not null,
  small_count integer default 0 not null,
  total_bytes integer default 0 not null,
  small_bytes integer default 0 not null,
  dv_count integer default 0 not null,
  record_count integer default 0 not null,
  newest_begin_snapshot integer,
  primary key (catalog_id, generation, bucket_key),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (quota >= 0),
  check (remaining > 0),
  check (pending >= 0)
) strict, without rowid;
create index hog_maintenance_summary_tier_table on hog_maintenance_summary_tier (catalog_id, generation, table_id);

-- ==== Work that clients of the service have announced ====

create table hog_table_creation (
  catalog_id integer not null,
  operation_id text not null check (length(operation_id) = 36),
  namespace_id integer not null,
  definition text not null check (json_valid(definition)),
  table_uuid text not null check (length(table_uuid) = 36),
  write_path text not null,
  state text default 'prepared' not null,
  expires_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer) + 86400000000) not null,
  files text check (files is null or json_valid(files)),
  snapshot_id integer,
  schema_version integer,
  reason text,
  primary key (catalog_id, operation_id),
  unique (catalog_id, table_uuid),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (state in ('prepared', 'committed', 'rejected', 'aborted')),
  check ((state = 'committed') = (snapshot_id is not null and schema_version is not null))
) strict, without rowid;

create table hog_upload (
  catalog_id integer not null,
  upload_id text not null check (length(upload_id) = 36),
  owner text not null check (length(owner) = 36),
  prefix text not null,
  path text not null,
  file_kind text not null,
  state text default 'active' not null,
  expires_at integer default (cast((julianday('now') - 2440587.5) * 864e8 as integer) + 86400000000) not null,
  last_scheduled_at integer,
  primary key (catalog_id, upload_id),
  unique (catalog_id, path),
  foreign key (catalog_id) references hog_catalog on delete cascade,
  check (file_kind in ('data', 'delete')),
  check (state in ('active', 'registered', 'abandoned'))
) strict, without rowid;
create index hog_upload_cleanup on hog_upload (catalog_id, last_scheduled_at, upload_id) where state <> 'registered';
create index hog_upload_owner on hog_upload (catalog_id, owner) where state = 'active';
